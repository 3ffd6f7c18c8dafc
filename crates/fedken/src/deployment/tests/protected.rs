//! Five real sites under protections, and the coordinator's whole transcript.

use super::*;
use crate::method::Random;
use crate::protocol::Message;

pub const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

pub struct Line {
    pub site: usize,
    pub request: Envelope,
    tensors: Option<Vec<u8>>,
    pub reply: Vec<u8>,
}

impl Line {
    pub fn message(&self) -> Message {
        Message::decode(unpack::<Reply>(&self.reply).unwrap().1.expect("the site refused")).unwrap()
    }
}

/// What the coordinator makes of a reply: whether it arrives in time, or else an error that ends the coordinator.
pub type Fate<'a> = dyn FnMut(&str, &'static str) -> Result<bool> + 'a;

pub struct Consortium {
    pub folder: tempfile::TempDir,
    pub config: Config,
    pub runtime: Runtime,
    /// If present, the data of site `a`.
    pub own_table: Option<String>,
    /// With the replies that came too late.
    pub transcript: Vec<Line>,
}

struct Carrier<'a, 'b>(&'a mut Consortium, &'a mut Fate<'b>);

impl Transport for Carrier<'_, '_> {
    /// Each request is delivered twice, and must get the same reply.
    fn exchange(&mut self, requests: &[(&str, Vec<u8>)], _: Duration) -> Result<Vec<Delivery>> {
        let deliver = |(name, bytes): &(&str, Vec<u8>)| {
            let (reply, (request, tensors)) = (self.0.ask(name, bytes), unpack::<Envelope>(bytes)?);
            assert!(reply == self.0.ask(name, bytes));
            let (site, task) = (NAMES.iter().position(|known| known == name).unwrap(), &*request.task.clone().leak());
            self.0.transcript.push(Line { site, request, tensors: tensors.map(<[u8]>::to_vec), reply: reply.clone() });
            Ok(if (self.1)(name, task)? { Ok(reply) } else { Err("too late".into()) })
        };
        requests.iter().map(deliver).collect()
    }
}

impl Consortium {
    pub fn new(assignments: &[&str]) -> Self {
        let (folder, random, mut text) =
            (tempfile::tempdir().unwrap(), &mut Random::new(0), "site,label,x,kind\n".to_owned());
        for (site, row) in
            NAMES.iter().enumerate().flat_map(|(index, site)| (0..60 + 17 * index).map(move |row| (site, row)))
        {
            let x = random.normal() + 3.0 * (row % 2) as f32;
            text += &format!("{site},{},{x},{}\n", ["ill", "well"][row % 2], ["rouge", "vert"][random.below(2)]);
        }
        std::fs::write(folder.path().join("sites.csv"), text).unwrap();
        let mut config = Config::open(folder.path().join("sites.csv")).unwrap();
        for name in NAMES {
            config.set(
                &format!("privacy.roster.{name}"),
                &format!("{:?}", public_key(folder.path().join(name)).unwrap()),
            );
        }
        ["evaluation.alone=false"]
            .iter()
            .chain(assignments)
            .for_each(|assignment| _ = config.assign(assignment).unwrap());
        Self { folder, config, runtime: Runtime::default().with_threads(1), own_table: None, transcript: Vec::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The site is made anew each time, as after a restart.
    pub fn ask(&self, name: &str, request: &[u8]) -> Vec<u8> {
        let mut config = self.config.clone();
        if let Some(table) = self.own_table.as_ref().filter(|_| name == "a") {
            std::fs::write(self.path("own.csv"), table).unwrap();
            config.set("data.path", self.path("own.csv").to_str().unwrap());
        }
        Site::new(&config, name, self.path(name), &self.runtime).unwrap().answer(request, &self.runtime).unwrap()
    }

    /// Why the site refuses an earlier request with that change, if it does.
    pub fn refusal(&self, line: &Line, change: impl FnOnce(&mut Envelope)) -> Option<String> {
        let mut request: Envelope = unpack(&pack(&line.request, None).unwrap()).unwrap().0;
        change(&mut request);
        match unpack(&self.ask(NAMES[line.site], &pack(&request, line.tensors.as_deref()).unwrap())).unwrap().0 {
            Reply::Failed(cause) => Some(cause),
            Reply::Tensors => None,
        }
    }

    pub fn run(&mut self, out: &str, fate: &mut Fate) -> Result<Summary> {
        let (config, out, runtime) = (self.config.clone(), self.path(out), Runtime::default().with_threads(1));
        coordinate(&config, &NAMES.map(String::from), out, &mut Carrier(self, fate), &runtime)
    }

    pub fn lines(&self, task: &str) -> Vec<&Line> {
        self.transcript.iter().filter(|line| line.request.task == task).collect()
    }

    pub fn summary_at(&self, site: &str) -> Summary {
        crate::support::files::read_json(&self.path(site).join("summary.json")).unwrap()
    }
}

pub fn in_time(_: &str, _: &str) -> Result<bool> {
    Ok(true)
}

#[test]
fn a_real_sites_counts_results_and_hashes_stay_at_home() {
    let budget = ["privacy.epsilon=1", "data.classes=ill,well"];
    let rounds = ["algorithm.name=fedavg", "training.rounds=2", "model.hidden=4", "evaluation.test_from_round=1"];
    for (case, in_the_clear) in [
        (
            [&rounds[..], &["privacy.secure_sum=true"]].concat(),
            &["categories", "classes", "columns", "holds", "name"][..],
        ),
        (budget.to_vec(), &["columns", "name"]),
        ([&rounds[..], &budget, &["privacy.unit=site"]].concat(), &["columns", "name"]),
    ] {
        let mut sites = Consortium::new(&case);
        let summary = sites.run("run", &mut in_time).unwrap();
        let mut fields = std::collections::BTreeSet::new();
        for line in
            sites.transcript.iter().filter(|line| !crate::federation::protected::Stage::has_name(&line.request.task))
        {
            let message = line.message();
            assert!(message.tensors.is_empty() && message.doubles.is_empty());
            assert!(
                message
                    .fields
                    .get("categories")
                    .is_none_or(|all| *all == serde_json::json!({ "kind": ["rouge", "vert"] }))
            );
            fields.extend(message.fields.into_iter().map(|(field, _)| field).filter(|field| field != "round"));
        }
        assert_eq!(fields.iter().collect::<Vec<_>>(), in_the_clear, "{case:?}");
        assert!(summary.clients.is_empty() && summary.weights_sha256.is_empty() && summary.client_count() == 5);
        let own = sites.summary_at("a");
        assert!(own.test.accuracy.is_some() && own.privacy.is_some() && own.privacy == summary.privacy, "{case:?}");
        assert!(std::fs::read_to_string(sites.path("run/report.html")).unwrap().contains("They were not sent here"));
    }
}
