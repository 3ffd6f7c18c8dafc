//! How well the sites do between rounds. No site changes.

use crate::Result;
use crate::client::Download;
use crate::data::Part;
use crate::evaluation::{Accuracies, Trace};
use crate::federation::protected::{Audience, Topic};
use crate::federation::{Backend, Call, Encoded, Participant, Request, Scope, Server};
use crate::predictor::Tally;
use crate::protocol::Gathering::Sum;
use crate::protocol::{Declared, DeclaredStep, Message, Release};
use crate::settings::{PROGRESS_SITES, Settings};

pub const NAME: &str = "validate";

pub struct Validate(pub Download);

/// The step after so many rounds. A strategy that cross-validates has its held-out losses among its own sums.
pub fn declare(settings: &Settings, round: usize) -> DeclaredStep {
    let validation = Declared::new(Sum, "its accuracy on validation data", "observed");
    let validation = validation.with_fields(&["accuracy", "validates"]).released(Release::Reported);
    let test = Declared::fields("its correct answers on test data, in late rounds", &["test"], Release::Reported);
    let parts = [validation].into_iter().chain(settings.evaluation.tests_after(round).then_some(test));
    let is_asked = settings.training.rounds > 0 && !settings.algorithm.method.cross_validates();
    DeclaredStep::new(NAME, parts.filter(|_| is_asked))
}

/// The sites that validate after so many rounds.
pub fn asked(settings: &Settings, round: usize, sites: usize) -> Vec<usize> {
    let evaluation = &settings.evaluation;
    let most = if evaluation.tests_after(round) || evaluation.keep_best { usize::MAX } else { PROGRESS_SITES };
    settings.random().stream("validation").choose(sites, most)
}

impl Request for Validate {
    fn encode(&self) -> Result<Encoded> {
        Encoded::of(&(), Some(self.0.encode()?))
    }

    fn declare(&self, scope: Scope) -> Result<DeclaredStep> {
        Ok(declare(scope.settings, self.0.round))
    }

    fn answer(&self, site: &Participant, declared: &DeclaredStep) -> Result<Message> {
        let (plan, data, is_testing) = (site.scope.plan()?, site.host.data(), declared.has_field("test"));
        let parts = [data.part(Part::Validation), if is_testing { data.part(Part::Test) } else { &[] }];
        let mut tallies = [Tally::default(); 2];
        if parts.iter().any(|part| !part.is_empty()) {
            let client = site.host.client(plan, self.0.round)?;
            let model = plan.rounds()?.interim_model(&client, &self.0, is_testing, site.runtime)?;
            for (tally, part) in tallies.iter_mut().zip(parts) {
                *tally = model.accuracy(&data.dataset, part, site.runtime)?;
            }
        }
        let [validation, test] = tallies;
        let message = Message::default().with("accuracy", validation.share().unwrap_or(0.0));
        let message = message.with("validates", usize::from(validation.total > 0));
        Ok(if is_testing { message.with("test", test) } else { message })
    }

    fn topic(&self) -> Option<Topic> {
        Some(Topic::of_round(NAME, self.0.round, Audience::Validating))
    }

    fn round(&self) -> Option<usize> {
        Some(self.0.round)
    }
}

fn screen(message: &Message) -> Result<()> {
    let (accuracy, validates): (f64, f64) = (message.field("accuracy")?, message.field("validates")?);
    let test: Tally = message.field::<Option<_>>("test")?.unwrap_or_default();
    let is_share = [0.0, 1.0].contains(&validates) && (0.0..=validates).contains(&accuracy);
    if !is_share || test.correct > test.total || test.total >= 1 << 30 {
        refuse!("it holds no counts of correct answers");
    }
    Ok(())
}

/// Adds the accuracies of the server's present weights to the trace.
pub fn run(backend: &mut dyn Backend, server: &Server, trace: &mut Trace) -> Result<()> {
    let sites = asked(&server.plan.settings, server.round, backend.sites());
    let label = format!("the validation of round {}", server.round);
    let call = Call::new(Scope::of(&server.plan), &label, sites, Validate(server.result()?))?
        .screened(|_, message| screen(message));
    if call.declared.sends.iter().all(|part| part.simulation_only && backend.is_real()) {
        return Ok(());
    }
    let mut tests: Vec<Tally> = Vec::new();
    let totals =
        call.run(backend, |_, _, message| message.field::<Option<Tally>>("test").map(|test| tests.extend(test)))?;
    trace.validation_accuracy =
        Some(totals.field("validates")).filter(|&sites| sites > 0.0).map(|sites| totals.field("accuracy") / sites);
    trace.test = (!tests.is_empty()).then(|| Accuracies::over(tests.into_iter()));
    Ok(())
}
