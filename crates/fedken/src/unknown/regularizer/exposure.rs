//! Outlier exposure: Hendrycks, Mazeika and Dietterich, "Deep Anomaly Detection with Outlier
//! Exposure", 2019. On a client's external classes it is the control of FOSTER's figure 2.

use crate::Result;
use crate::method::{ClientRound, Matrix, Method, Options, Outliers, Regularizer, Step, Term, uniformity_loss};

const WEIGHT_HELP: &str = "the weight of the term";

pub fn given_images() -> Method<dyn Regularizer> {
    Method::regularizer("exposure", "doubt images that you supply, which are of no client's class", |options| {
        Exposure::new(options, Outliers::File(options.path("path")?))
    })
    .key("path", "", "a folder or an array of such images, which every client holds")
    .key("weight", "0.5", WEIGHT_HELP)
}

pub fn external_images() -> Method<dyn Regularizer> {
    let description = "doubt other clients' real images; a control that only a simulation can run";
    let method =
        Method::regularizer("real-external", description, |options| Exposure::new(options, Outliers::ExternalClasses));
    method.key("weight", "0.5", WEIGHT_HELP)
}

#[derive(Clone)]
struct Exposure {
    outliers: Outliers,
    weight: f32,
}

impl Exposure {
    fn new(options: &Options, outliers: Outliers) -> Result<Self> {
        Ok(Self { outliers, weight: options.number("weight", 0.0..)? as f32 })
    }
}

impl Regularizer for Exposure {
    fn begin(&self, _: ClientRound) -> Result<Option<Box<dyn Term>>> {
        Ok(Some(Box::new(self.clone())))
    }

    fn needs_external_classes(&self) -> bool {
        self.outliers == Outliers::ExternalClasses
    }

    fn outliers(&self) -> Outliers {
        self.outliers.clone()
    }
}

impl Term for Exposure {
    fn loss(&mut self, step: &Step) -> Option<Matrix> {
        Some(uniformity_loss(&step.outliers?.logits.select_columns(step.site.classes.own())) * self.weight)
    }
}
