//! How well the sites do between rounds. No site changes.

use crate::Result;
use crate::client::Download;
use crate::evaluation::{Accuracies, Trace};
use crate::federation::{Backend, Participant, Question, Server, Step};
use crate::predictor::Tally;
use crate::protocol::Gathering::{Collect, Sum};
use crate::protocol::{Declared, DeclaredStep, Message};
use crate::settings::{PROGRESS_SITES, Settings};
use crate::support::error::refuse;

pub fn declare(settings: &Settings, testing: bool) -> Option<DeclaredStep> {
    let validation =
        Declared::new(Sum, "its accuracy on validation data", "observed").with_fields(&["accuracy", "validates"]);
    let test =
        Declared::new(Collect, "its correct answers on test data, in late rounds", "observed").with_fields(&["test"]);
    let privacy = &settings.privacy;
    let (validation, test) =
        (validation.kept_at_home_if(privacy.budget.is_some()), test.kept_at_home_if(privacy.is_on()));
    // `ensemble` tells its losses on held-out rows along with its sums.
    (settings.training.rounds > 0 && settings.ensemble().is_none()).then(|| {
        privacy.cover(DeclaredStep::new("validate", [validation].into_iter().chain(testing.then_some(test))), |_| None)
    })
}

/// The sites that validate after so many rounds.
pub fn asked(settings: &Settings, round: usize, sites: usize) -> Vec<usize> {
    let evaluation = &settings.evaluation;
    let most = if evaluation.tests_after(round) || evaluation.keep_best { usize::MAX } else { PROGRESS_SITES };
    settings.random().stream("validation").choose(sites, most)
}

pub fn answer(site: &Participant, result: &Download) -> Result<Message> {
    let testing = site.settings.evaluation.tests_after(result.round) && !site.keeps_results();
    let [validation, test] =
        site.premises.client(site.plan()?, result.round)?.accuracy(result, testing, site.runtime)?;
    let message = Message::default().with("accuracy", validation.share().unwrap_or(0.0));
    let message = message.with("validates", usize::from(validation.total > 0));
    Ok(if testing { message.with("test", test) } else { message })
}

fn screen(message: &Message) -> Result<()> {
    let (accuracy, validates): (f64, f64) = (message.field("accuracy")?, message.field("validates")?);
    let test: Tally = message.field::<Option<_>>("test")?.unwrap_or_default();
    if ![0.0, 1.0].contains(&validates)
        || !(0.0..=validates).contains(&accuracy)
        || test.correct > test.total
        || test.total >= 1 << 30
    {
        refuse!("it holds no counts of correct answers");
    }
    Ok(())
}

/// Adds the accuracies of the server's present weights to the trace.
pub fn run(backend: &mut dyn Backend, server: &Server, trace: &mut Trace) -> Result<()> {
    let (settings, result) = (&server.plan.settings, server.result()?);
    let testing = settings.evaluation.tests_after(server.round);
    let is_sent = |declared: &DeclaredStep| !(backend.is_real() && declared.between_real_sites().sends.is_empty());
    let Some(declared) = declare(settings, testing).filter(is_sent) else { return Ok(()) };
    let sites = asked(settings, server.round, backend.sites());
    let step = Step {
        plan: Some(&server.plan),
        screen: Box::new(|_, message| screen(message)),
        ..Step::new(&declared, &format!("the validation of round {}", server.round), sites, Question::Validate(&result))
    };
    let mut tests: Vec<Tally> = Vec::new();
    let totals =
        step.run(backend, |_, message| message.field::<Option<Tally>>("test").map(|test| tests.extend(test)))?;
    trace.validation_accuracy =
        Some(totals.field("validates")).filter(|&sites| sites > 0.0).map(|sites| totals.field("accuracy") / sites);
    trace.test = (!tests.is_empty()).then(|| Accuracies::over(tests.into_iter()));
    Ok(())
}
