//! FedBN: Li et al., "FedBN: Federated Learning on Non-IID Features via Local Batch Normalization", 2021.

use crate::Result;
use crate::method::{Algorithm, Kind, Method, Network, Options, Role, Sharing};

pub const STATISTICS_HELP: &str = "batch norm's running statistics are private, or shared by averaging";

pub fn method() -> Method<dyn Algorithm> {
    let method = Method::algorithm("fedbn", "a shared network with private batch norm", FedBn::read);
    method.key("norm_statistics", "private", STATISTICS_HELP)
}

pub struct FedBn {
    shared_statistics: bool,
}

impl FedBn {
    pub fn read(options: &Options) -> Result<Self> {
        Ok(Self { shared_statistics: options.choice("norm_statistics", &[("private", false), ("shared", true)])? })
    }
}

impl Algorithm for FedBn {
    fn sharing(&self, _: usize, role: Role) -> Sharing {
        Sharing::averaged_if(role.kind == Kind::Linear || (role.kind == Kind::NormStatistic && self.shared_statistics))
    }

    fn check(&self, network: &Network) -> Result<()> {
        if !network.tensors().any(|(role, _)| role.kind == Kind::NormAffine) {
            refuse!("it keeps batch norm private, and this model has none; choose fedper or another model");
        }
        Ok(())
    }
}
