//! The exchanges from which detectors and the vote learn, as queries.

use std::sync::Arc;

use crate::Result;
use crate::client::{ClientContext, RunPlan};
use crate::engine::{Matrix, Shapes, Tensors};
use crate::federation::protected::{Basis, Topic};
use crate::federation::{Member, Query};
use crate::protocol::{Declared, Message, Release, Totals};
use crate::support::text::short_hash;
use crate::unknown::detector::Exchange;

struct Share {
    description: String,
    exchange: Arc<dyn Exchange>,
    shapes: Shapes,
}

pub fn queries(plan: &RunPlan) -> impl Iterator<Item = Box<dyn Query>> {
    let exchanges = plan.settings.detection.exchanges().into_iter().filter(|_| plan.shares_features());
    exchanges.map(|(description, exchange)| {
        Box::new(Share { description, shapes: exchange.shapes(&plan.layout()), exchange }) as _
    })
}

impl Share {
    /// The result of a turn, which is empty if no site had anything to give.
    fn result(&self, sums: Tensors) -> Result<Tensors> {
        let is_blank = |sum: &Matrix| sum.read(|values| values.iter().all(|&value| value == 0.0));
        if sums.values().all(is_blank) { Ok(Tensors::new()) } else { self.exchange.combine(sums) }
    }
}

impl Query for Share {
    fn name(&self) -> &str {
        "share"
    }

    fn key(&self) -> &str {
        &self.description
    }

    fn declare(&self, _: &RunPlan) -> Vec<Declared> {
        vec![Declared::sum(&self.description, self.shapes.clone()).released(Release::Optional)]
    }

    fn turns(&self) -> usize {
        self.exchange.rounds()
    }

    fn answer(&self, client: &ClientContext, turn: usize, last: &Tensors) -> Result<Message> {
        let model = client.model()?;
        let share = || client.profiles(&model)?.share(&*self.exchange, turn, last);
        let mut tensors = model.common_features.then(share).transpose()?.unwrap_or_default();
        // Shapes that followed the data would tell which classes the site has.
        for (name, &[rows, columns]) in &self.shapes {
            tensors.entry(name.clone()).or_insert_with(|| Matrix::filled(rows, columns, 0.0));
        }
        Ok(tensors.into())
    }

    fn combine(&self, _: &RunPlan, totals: &Totals, _: &Tensors) -> Result<Tensors> {
        self.result(totals.tensors())
    }

    fn topic(&self, turn: usize) -> Topic {
        Topic::new(&format!("share-{}", short_hash(&self.description)), Basis::Training).at(Some(turn))
    }

    fn screen(&self, _: &RunPlan, _: &Member, message: &Message) -> Result<()> {
        if !self.result(message.tensors.clone())?.values().all(Matrix::is_finite) {
            refuse!("it gives no finite result");
        }
        Ok(())
    }
}
