//! The `fedken` command with one more strategy: a sample gets the class whose mean over all sites is nearest.
//!
//! ```sh
//! cargo run --release --example strategy -- train sites.csv --set algorithm.name=nearest-mean --set privacy.secure_sum=true --out run
//! ```

use std::process::ExitCode;

use fedken::method::{ClientContext, Declared, Matrix, Message, Method, Query, RunPlan, Strategy, Tensors};
use fedken::{Registry, Result, SiteModel};

/// The strategy's message: for each class, the sum of its samples, with their count in the last column.
struct ClassSums;

impl Query for ClassSums {
    fn name(&self) -> &str {
        "class-sums"
    }

    fn declare(&self, plan: &RunPlan) -> Vec<Declared> {
        let shape = [plan.classes().len(), plan.inputs() + 1];
        vec![Declared::sum("each class's sum of inputs, and its count", [("sums".into(), shape)].into())]
    }

    fn answer(&self, client: &ClientContext, _turn: usize, _last: &Tensors) -> Result<Message> {
        let (classes, inputs) = (client.plan().classes().len(), client.plan().inputs());
        let mut sums = vec![0.0; classes * (inputs + 1)];
        for batch in client.training_batches() {
            let (rows, labels) = batch?;
            for (row, class) in rows.to_vec().chunks(inputs).zip(labels) {
                let sum = &mut sums[class * (inputs + 1)..];
                sum.iter_mut().zip(row.iter().chain(&[1.0])).for_each(|(sum, value)| *sum += value);
            }
        }
        Ok(Tensors::from([("sums".into(), Matrix::new(classes, inputs + 1, sums))]).into())
    }
}

struct NearestMean;

impl Strategy for NearestMean {
    fn queries(&self) -> Vec<Box<dyn Query>> {
        vec![Box::new(ClassSums)]
    }

    /// −‖x − mean‖² / 2 is x · mean − ‖mean‖² / 2, apart from a term that all classes have.
    fn personalize(&self, client: &ClientContext) -> Result<SiteModel> {
        let (classes, inputs) = (client.plan().classes().len(), client.plan().inputs());
        // A class without samples in the totals, such as one that a newcomer brings, is never answered.
        let (mut means, mut bias) = (vec![0.0; classes * inputs], vec![-1e9; classes]);
        let totals = client.result(&ClassSums)?["sums"].to_vec();
        for (class, sums) in totals.chunks(inputs + 1).enumerate().filter(|(_, sums)| sums[inputs] > 0.0) {
            let mean = &mut means[class * inputs..][..inputs];
            mean.iter_mut().zip(sums).for_each(|(mean, sum)| *mean = sum / sums[inputs]);
            bias[class] = -mean.iter().map(|value| value * value).sum::<f32>() / 2.0;
        }
        client.linear_model(Matrix::new(classes, inputs, means).transpose(), Matrix::row(bias))
    }
}

fn main() -> ExitCode {
    let method =
        Method::strategy("nearest-mean", "the class whose mean over all sites is nearest", |_| Ok(NearestMean));
    fedken_cli::main(Registry::default().with_strategy(method))
}
