//! Every site introduces itself, since the classes and the columns come from all.

use crate::Result;
use crate::data::Part;
use crate::encoder::ColumnNames;
use crate::encoder::FEWEST_OF_CATEGORY;
use crate::federation::roster::Arrivals;
use crate::federation::{Attendance, Backend, Participant, Question, Step};
use crate::protocol::Gathering::Collect;
use crate::protocol::{Declared, DeclaredStep, Message};
use crate::support::error::refuse;

/// Only a site with a table names columns, and only one with common categories names those.
pub fn declare(has_table: bool, has_categories: bool) -> DeclaredStep {
    let categories = format!("the categories in {FEWEST_OF_CATEGORY} or more of its rows, with counts");
    let parts = [
        (true, "its name and its class names", "observed", &["name", "classes"][..]),
        (true, "how much it has to train on and to calibrate with", "observed", &["samples", "borrows", "lends"]),
        (has_table, "each column's name, and whether it holds numbers or text", "observed", &["columns", "holds"]),
        (has_categories, &categories, "published", &["categories"]),
    ];
    let sent = parts.into_iter().filter(|(is_sent, ..)| *is_sent);
    DeclaredStep::new("hello", sent.map(|(_, what, how, fields)| Declared::new(Collect, what, how).with_fields(fields)))
}

pub fn answer(site: &Participant) -> Message {
    let (data, detection) = (site.premises.data(), &site.settings.detection);
    let message = Message::default()
        .with("name", &data.name)
        .with("classes", data.own_class_names())
        .with("samples", data.part(Part::Train).len())
        .with("borrows", detection.borrows(data))
        .with("lends", detection.lends(data));
    let Some(table) = data.dataset.inputs.table() else { return message };
    let ColumnNames { names, holds, categories } = ColumnNames::of(table, data.part(Part::Train));
    let message = message.with("columns", names).with("holds", holds);
    if categories.is_empty() { message } else { message.with("categories", categories) }
}

struct Hello {
    name: String,
    classes: Vec<String>,
    samples: usize,
    borrows: bool,
    lends: bool,
    columns: Option<ColumnNames>,
}

impl Hello {
    fn read(message: &Message) -> Result<Self> {
        let columns = |names| {
            let (holds, categories) = (message.field("holds")?, message.field::<Option<_>>("categories")?);
            Ok::<_, crate::Error>(ColumnNames { names, holds, categories: categories.unwrap_or_default() })
        };
        Ok(Self {
            name: message.field("name")?,
            classes: message.field("classes")?,
            samples: message.field("samples")?,
            borrows: message.field("borrows")?,
            lends: message.field("lends")?,
            columns: message.field::<Option<_>>("columns")?.map(columns).transpose()?,
        })
    }
}

/// All introductions together.
#[derive(Default)]
pub struct Introductions {
    pub arrivals: Arrivals,
    /// None if the sites have images.
    pub columns: Option<ColumnNames>,
    pub lenders: Vec<usize>,
    pub someone_borrows: bool,
}

impl Introductions {
    fn add(&mut self, site: usize, hello: Hello) -> Result<()> {
        match (self.arrivals.members.first(), &mut self.columns, hello.columns) {
            (None, all, own) => *all = own,
            (Some(first), Some(all), Some(own)) => all.add(own, [&first.name, &hello.name])?,
            (Some(_), None, None) => {}
            (Some(first), all, _) => {
                let [one, other] = if all.is_some() { [&first.name, &hello.name] } else { [&hello.name, &first.name] };
                refuse!("client `{one}` has a table or vectors, and `{other}` has images")
            }
        }
        self.someone_borrows |= hello.borrows;
        self.lenders.extend(hello.lends.then_some(site));
        self.arrivals.add(hello.name, hello.classes, hello.samples);
        Ok(())
    }
}

/// `names` are those that the sites must give, if they are known.
pub fn run(backend: &mut dyn Backend, names: &[String]) -> Result<Introductions> {
    let screen = |site: usize, message: &Message| {
        let Hello { name, classes, samples, columns, .. } = Hello::read(message)?;
        let is_uneven =
            columns.is_some_and(|columns| columns.names.is_empty() || columns.names.len() != columns.holds.len());
        if names.get(site).is_some_and(|expected| *expected != name) || samples == 0 || classes.is_empty() || is_uneven
        {
            refuse!("it is from `{name}`, with {samples} training samples");
        }
        Ok(())
    };
    let (declared, mut all) = (declare(true, true), Introductions::default());
    let step = Step::new(&declared, "the introduction", (0..backend.sites()).collect(), Question::Hello);
    let step = Step { attendance: Attendance::Everyone, screen: Box::new(screen), ..step };
    step.run(backend, |site, message| all.add(site, Hello::read(&message)?))?;
    Ok(all)
}
