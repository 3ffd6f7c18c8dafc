//! What a site adds up in one round.

use nalgebra::DMatrix;

use super::{Adapted, FOLDS, Family, Growth, Logits, Regression, SiteEnsemble, Summands, mean_over_folds};
use crate::Result;
use crate::client::{Effort, Update};
use crate::engine::algebra::from_double;
use crate::engine::{Matrix, Tensors};
use crate::support::parallel;

impl SiteEnsemble<'_> {
    /// Every declared sum. Those of a family that has stopped, or that the site is too small for, are zeros.
    pub fn update(&self) -> Result<Update> {
        let (rows, all, count) = (&self.rows, self.plan.classes.len(), self.rows.len() as f32);
        let shapes = Summands::declared(self.ensemble, rows.width, all).into_iter().flat_map(|(_, shapes)| shapes);
        let mut summand: Tensors =
            shapes.map(|(name, [rows, columns])| (name, Matrix::filled(rows, columns, 0.0))).collect();
        let (mut losses, mut intercepts) = (vec![0.0; 6], vec![0.0; 3 * all]);
        let mut report = |family: Family, by_fold: Vec<Adapted>| {
            let (own, held_out): (Vec<Vec<f32>>, Vec<Logits>) = by_fold.into_iter().unzip();
            let held_out = Logits::stacked(held_out);
            losses[family as usize] = count;
            losses[3 + family as usize] = (held_out.loss() / held_out.rows() as f64) as f32 * count;
            for (class, intercept) in own.iter().flat_map(|own| rows.classes.iter().zip(own)) {
                intercepts[family as usize * all + class] += intercept * count / own.len() as f32;
            }
        };
        let is_large = rows.has_people(self.plan.admission.fewest_in_part);
        let is_learning = |family: Family| self.shared.is_learning[family as usize] && is_large;

        if is_learning(Family::Linear) {
            let (regression, shared) = (Regression::agreed(rows), self.shared.coefficients_of(&rows.classes));
            let [whole, own_gradient, curvature] = regression.around(&shared);
            let mut gradient = DMatrix::zeros(rows.width + 1, FOLDS * all);
            let columns = (0..FOLDS).flat_map(|fold| rows.classes.iter().map(move |class| fold * all + class));
            columns.zip(own_gradient.column_iter()).for_each(|(column, slopes)| gradient.set_column(column, &slopes));
            summand.insert(Summands::GRADIENT.into(), from_double(&gradient));
            summand.insert(Summands::CURVATURE.into(), from_double(&curvature));
            let own =
                mean_over_folds(&(&whole - shared)).row(rows.width).iter().map(|&intercept| intercept as f32).collect();
            report(Family::Linear, vec![(own, regression.held_out(&whole))]);
        }
        if let Some(growth) = Growth::shared(rows.width, all).filter(|_| is_learning(Family::Trees)) {
            let (histograms, adapted): (Vec<Vec<f32>>, _) =
                parallel::helped(0..FOLDS, |fold| self.histograms(growth, fold)).into_iter().unzip();
            summand.insert(Summands::HISTOGRAMS.into(), Matrix::new(FOLDS, growth.values(), histograms.concat()));
            report(Family::Trees, adapted);
        }
        let (mut networks, mut effort) = (self.networks.clone(), Effort::default());
        if is_learning(Family::Network) {
            let training = &self.plan.settings.training;
            let (optimizer, random) = (training.optimizer_at(self.round), self.random.stream(self.round));
            let trained = parallel::helped(0..FOLDS, |fold| {
                let (mut trainee, adapted) = self.trainee(&self.networks[fold], fold, optimizer, &random);
                self.train(&mut trainee, training.local_epochs, 1).map(|effort| (trainee.network(), (effort, adapted)))
            });
            let (trained, (efforts, adapted)): (_, (Vec<Effort>, _)) = trained.into_iter().collect::<Result<_>>()?;
            (networks, effort) = (trained, efforts[0]);
            report(Family::Network, adapted);
        }
        summand.insert(Summands::LOSSES.into(), Matrix::new(2, 3, losses));
        summand.insert(Summands::INTERCEPTS.into(), Matrix::new(3, all, intercepts));
        Ok(Update { effort, weights: self.plan.routes.outgoing(&networks), summand })
    }
}
