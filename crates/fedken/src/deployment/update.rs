//! A coordinator's next run, which goes on from its last.

use std::path::Path;

use super::run_state::RunState;
use super::{checked, without_data};
use crate::config::{Config, Meaning};
use crate::data::Placement;
use crate::settings::{Choices, DataKind, Settings};
use crate::store::{Fingerprint, Folder};
use crate::{Error, Result, Run, Runtime};

/// Makes `out` the folder of an update of the finished deployment in `run`. [`coordinate`](super::coordinate) then
/// trains on from that run, with all that the sites have by then, and with any new sites.
///
/// `config` holds the settings of the update. It gives the `KEY=VALUE`s that every machine must add to those, which
/// are the defaults that the run began with and that have changed since.
pub fn prepare_update(
    run: impl AsRef<Path>,
    config: &Config,
    out: impl AsRef<Path>,
    runtime: &Runtime,
) -> Result<Vec<String>> {
    let (run, folder, registry) = (Run::open(run)?, Folder(out.as_ref().to_owned()), &runtime.registry);
    if !run.manifest.inputs.is_of_deployment() {
        return Err(Error::in_file(run.path(), "is a simulation, and no coordinator's run"));
    }
    folder.check_free()?;
    let mut inheritance = run.inheritance(Placement::default())?;
    inheritance.earlier.run = RunState::name_in(&run.folder)?;
    let source = Choices::new(&without_data(config), registry)?.any().update_source()?;
    let given = without_data(config).only(|key| key != "update.source");
    let (stored, earlier) = (run.folder.settings()?, &inheritance.earlier.clone());
    let settings = checked(Settings::new(&stored.continued(&given, registry), registry)?)?.loaded(runtime)?;
    settings.check_updates(&stored.config.texts())?;
    if Fingerprint::of_deployment(&settings) != run.manifest.inputs {
        refuse!("the pretrained weights are not those of the run, and an update cannot change them");
    }
    inheritance.earlier.source = source;
    inheritance.save(&folder.earlier_path())?;
    let usual = Settings::resolve(&given, Some(DataKind::of_inputs(&earlier.preprocessing)), registry)
        .and_then(|usual| usual.loaded(runtime));
    let usual = usual.map(|usual| usual.config.texts()).unwrap_or_default();
    let kept = settings.config.only(|key| !Meaning::PerSite.of(key)).texts().into_iter();
    Ok(kept.filter(|(key, value)| usual.get(key) != Some(value)).map(|(key, value)| format!("{key}={value}")).collect())
}
