//! How well the sites do between rounds. No site changes.

use crate::Result;
use crate::client::Download;
use crate::evaluation::{Accuracies, Trace};
use crate::federation::{Backend, Participant, Question, Server, Step};
use crate::predictor::Tally;
use crate::protocol::Gathering::{Collect, Sum};
use crate::protocol::{Declared, DeclaredStep, Message};
use crate::settings::Settings;
use crate::support::error::refuse;

/// Validation that only shows progress asks at most this many sites.
const PROGRESS_SITES: usize = 100;

pub fn declare(settings: &Settings, testing: bool) -> Option<DeclaredStep> {
    let validation =
        Declared::new(Sum, "its accuracy on validation data", "observed").with_fields(&["accuracy", "validates"]);
    let test =
        Declared::new(Collect, "its correct answers on test data, in late rounds", "observed").with_fields(&["test"]);
    // `ensemble` tells its losses on held-out rows along with its sums.
    (settings.training.rounds > 0 && settings.ensemble().is_none())
        .then(|| DeclaredStep::new("validate", [validation].into_iter().chain(testing.then_some(test))))
}

pub fn answer(site: &Participant, result: &Download) -> Result<Message> {
    let testing = site.settings.evaluation.tests_after(result.round);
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
    let Some(declared) = declare(settings, testing) else { return Ok(()) };
    let most = if testing || settings.evaluation.keep_best { usize::MAX } else { PROGRESS_SITES };
    let sites = settings.random().stream("validation").choose(backend.sites(), most);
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
    trace.test = testing.then(|| Accuracies::over(tests.into_iter()));
    Ok(())
}
