//! `ensemble` under a budget. The shared linear model is that of `gaussian`, from one noisy exchange.
//!
//! The agreed columns are only as good as the noise let them be. So a site learns in a coding of its own, as it would
//! alone, and translates the shared model and statistics into that.

use nalgebra::DMatrix;

use super::SiteEnsemble;
use crate::algorithm::ensemble::Ensemble;
use crate::algorithm::gaussian::{ClassSums, Gaussian};
use crate::client::{Agreement, RunPlan, SharedState};
use crate::data::{ClientData, Part, Source};
use crate::encoder::{ColumnNames, Preprocessing, translation};
use crate::engine::Tensors;
use crate::engine::algebra::{from_double, to_double};
use crate::predictor::SiteModel;
use crate::unknown::statistics::{BACKGROUND, MEANS, with_whitened_means};
use crate::{Result, Runtime};

const GAUSSIAN: Gaussian = Gaussian { shrinkage: None, own_weight: None };

/// The classifier of these sums. A class without samples gets zeros.
fn coefficients(sums: &ClassSums) -> DMatrix<f64> {
    GAUSSIAN.fit(sums, sums.counts.sum().max(1.0)).coefficients()
}

/// The same with how common each class is over all sites.
pub(super) fn with_prior(sums: &ClassSums) -> DMatrix<f64> {
    let (mut coefficients, last) = (coefficients(sums), sums.products.ncols());
    coefficients
        .row_mut(last)
        .iter_mut()
        .zip(&sums.counts)
        .for_each(|(intercept, count)| *intercept += count.max(1e-30).ln());
    coefficients
}

pub struct BudgetedEnsemble<'a> {
    plan: &'a RunPlan,
    data: &'a ClientData,
    /// With the site's own coding.
    own: RunPlan,
    translation: DMatrix<f64>,
    /// Of the other sites, in the agreed coding.
    others: Option<ClassSums>,
}

impl<'a> BudgetedEnsemble<'a> {
    pub fn new(plan: &'a RunPlan, data: &'a ClientData, shared: &SharedState, runtime: &Runtime) -> Result<Self> {
        let (rule, rows) = (plan.settings.privacy.min_count, data.part(Part::Train));
        let sources: Vec<Source> = rows.iter().map(|&row| data.dataset.source(row)).collect();
        let rows: Vec<usize> = rule.own_part(&sources, false).into_iter().map(|place| rows[place]).collect();
        let columns = ColumnNames::own_columns(&data.dataset, &rows, rule, plan.settings.data.scales_robustly);
        let fits =
            |own: &Preprocessing| own.is_sound() && own.shape().size() <= plan.settings.detection.widest_features;
        let preprocessing =
            columns.map(Preprocessing::Columns).filter(fits).unwrap_or_else(|| plan.preprocessing.clone());
        Ok(Self {
            plan,
            data,
            translation: translation(&preprocessing, &plan.preprocessing),
            own: RunPlan::new(&plan.settings, Agreement { preprocessing, ..plan.agreement() })?,
            others: shared
                .class_sums
                .as_ref()
                .map(|_| plan.totals_for(data, shared, runtime).map(|(others, _)| others.into_owned()))
                .transpose()?,
        })
    }

    /// The other sites' model has seen none of this one's rows, so its folds can score it honestly.
    pub fn model(&self, ensemble: Ensemble, shared: &SharedState, runtime: &Runtime) -> Result<SiteModel> {
        let mut site = SiteEnsemble::new(ensemble, &self.own, self.data, &shared.download, runtime)?;
        if let Some(agreed) = self.others.as_ref().map(coefficients) {
            let (width, last) = (self.translation.ncols(), self.translation.nrows() - 1);
            let mut own = &self.translation * agreed.rows(0, width);
            own.set_row(last, &(own.row(last) + agreed.row(width)));
            site.shared.take_linear(&own);
        }
        site.model(self.data)
    }

    /// All sites' class statistics, for descriptors that end with the site's own inputs. The whitening takes those to
    /// the agreed coding, in which the means are.
    pub fn statistics(&self, runtime: &Runtime) -> Result<Option<Tensors>> {
        let Some(others) = &self.others else { return Ok(None) };
        let own = self.plan.class_sums(self.data, &self.plan.own_part(self.data, false), runtime)?;
        let all =
            others.plus(1.0, &own.disclosable(self.plan.settings.privacy.min_count, self.plan.preprocessing.units()));
        let mut statistics = GAUSSIAN.fit(&all, all.counts.sum().max(1.0)).to_tensors(&self.plan.classes);
        // A detector needs a mean for each own class, also where too few people have one.
        for class in self.data.own_class_names() {
            let center = statistics["center"].clone();
            statistics.entry(format!("mean/{class}")).or_insert(center);
        }
        let mut statistics = with_whitened_means(statistics);
        let (descriptors, inputs) = (self.own.layout().descriptors, self.translation.nrows() - 1);
        let origin = self.translation.rows(inputs, 1) - to_double(&statistics["center"]);
        let shift = from_double(&(origin * to_double(&statistics["whiten"])));
        statistics.insert(MEANS.into(), &statistics[MEANS] - shift);
        statistics.insert("center".into(), from_double(&DMatrix::zeros(1, descriptors)));
        for name in ["whiten", BACKGROUND] {
            let whiten = self.translation.rows(0, inputs) * to_double(&statistics[name]);
            statistics.insert(name.into(), from_double(&whiten.insert_rows(0, descriptors - inputs, 0.0)));
        }
        Ok(Some(statistics))
    }
}
