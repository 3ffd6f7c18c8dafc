//! The Mahalanobis distance to the nearest own class, and more where another site's class is nearer still.

use super::Formula;
use super::mahalanobis::Mahalanobis;
use crate::method::{Detector, Method};
use crate::unknown::statistics::nearest_own;

pub fn method() -> Method<dyn Detector> {
    let description = "a large distance to the nearest own class, above all where another site's class is nearer";
    Method::detector("class-distance", description, |options| {
        let excess_weight = options.number("excess_weight", 0.0..)?;
        Mahalanobis::new(options, Formula::ClassDistance { excess_weight }, move |distances, own| {
            let [own, all] = [own, distances.columns()].map(|first| nearest_own(distances, first));
            own.into_iter().zip(all).map(|(own, all)| own + excess_weight * (own - all)).collect()
        })
    })
    .key("excess_weight", "2", "how much it counts that some other class is nearer than the nearest own one")
}
