//! Asking sites until enough of them have given a sound answer.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::Transport;
use super::wire::{Reply, unpack};
use crate::settings::LONGEST_WAIT;
use crate::support::error::contained;
use crate::support::files;
use crate::support::text::listed;
use crate::{Error, Result, Runtime};

/// A site that has answered wrongly this often is not asked the same again.
const MOST_FAULTS: usize = 3;
/// What is being asked, for `fedken status`.
const STEP: &str = ".step.json";

pub struct RollCall<'a> {
    pub transport: &'a mut dyn Transport,
    pub sites: &'a [String],
    /// Where each missing or rejected answer is noted.
    pub log: PathBuf,
    pub runtime: &'a Runtime,
}

pub struct Requests<'a> {
    /// What messages to the user call the step.
    pub step: &'a str,
    /// Each site with its request.
    pub requests: Vec<(usize, Vec<u8>)>,
    /// The fewest answers to go on with.
    pub quorum: usize,
    /// Groups of the sites, each with the fewest answers that must be from it.
    pub company: Vec<(Vec<usize>, usize)>,
    pub timeout: Duration,
    pub most_bytes: usize,
}

impl RollCall<'_> {
    /// `accept` checks a site's answer. Answers come in the order of the requests.
    pub fn ask<T>(
        &mut self,
        requests: Requests,
        accept: impl Fn(usize, &[u8]) -> Result<T>,
    ) -> Result<Vec<(usize, T)>> {
        let Requests { step, requests, quorum, company, mut timeout, most_bytes } = requests;
        let are_enough = |is_there: &dyn Fn(&usize) -> bool| {
            requests.iter().filter(|(site, _)| is_there(site)).count() >= quorum
                && company.iter().all(|(group, fewest)| group.iter().filter(|site| is_there(site)).count() >= *fewest)
        };
        let (mut answers, mut faults, mut told) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        files::write_json(&self.log.with_file_name(STEP), &json!({ "step": step, "quorum": quorum }))?;
        let read = |site: usize, message: &[u8]| {
            if message.len() > most_bytes {
                refuse!("it is {} bytes, and the limit is {most_bytes}", message.len());
            }
            match unpack(message)? {
                (Reply::Failed(cause), _) => refuse!("the site says: {}", cause.chars().take(300).collect::<String>()),
                (Reply::Tensors, frame) => contained(|| accept(site, frame.unwrap_or_default()))
                    .unwrap_or_else(|| refuse!("it makes no sense")),
            }
        };
        loop {
            let is_open = |site: &usize| {
                !answers.contains_key(site) && faults.get(site).is_none_or(|&(count, _)| count < MOST_FAULTS)
            };
            let open: Vec<&(usize, Vec<u8>)> = requests.iter().filter(|(site, _)| is_open(site)).collect();
            if !are_enough(&|site| answers.contains_key(site) || is_open(site)) {
                let cause =
                    |(&site, (_, cause)): (&usize, &(usize, String))| format!("`{}` ({cause})", self.sites[site]);
                let causes = listed(faults.iter().map(cause));
                let problem = format!("{step} needs {quorum} of the sites, and these keep failing: {causes}");
                return Err(Error::system(problem));
            }
            self.runtime.monitor.check_stop()?;
            let named: Vec<(&str, Vec<u8>)> =
                open.iter().map(|(site, request)| (self.sites[*site].as_str(), request.clone())).collect();
            for (&&(site, _), delivery) in open.iter().zip(self.transport.exchange(&named, timeout)?) {
                let (kind, cause) = match delivery.map(|message| read(site, &message)) {
                    Ok(Ok(answer)) => {
                        answers.insert(site, answer);
                        continue;
                    }
                    Ok(Err(error)) => {
                        let count = faults.get(&site).map_or(0, |&(count, _)| count);
                        faults.insert(site, (count + 1, error.to_string()));
                        ("rejected", error.to_string())
                    }
                    Err(_) if quorum == 0 => continue,
                    Err(cause) => ("missing", cause),
                };
                if told.insert(site, cause.clone()).as_ref() != Some(&cause) {
                    self.note(step, site, kind, &cause)?;
                }
            }
            if are_enough(&|site| answers.contains_key(site)) {
                let (answered, asked) = (answers.len(), requests.len());
                if answered < asked && quorum > 0 {
                    let note = format!("{step} goes on with {answered} of {asked} sites; the quorum is {quorum}");
                    self.runtime.tell(&[note]);
                }
                return Ok(requests.iter().filter_map(|(site, _)| answers.remove_entry(site)).collect());
            }
            // A site that is needed and only slow would otherwise be too late every time.
            timeout = timeout.max((timeout * 2).min(LONGEST_WAIT));
        }
    }

    fn note(&self, step: &str, site: usize, kind: &str, cause: &str) -> Result<()> {
        let (site, cause) = (&self.sites[site], cause.replace(char::is_control, " "));
        self.runtime.tell(&[format!("{step}: the answer of `{site}` is {kind}: {cause}")]);
        let line = json!({ "time": super::now(), "step": step, "site": site, "answer": kind, "cause": cause });
        files::append(&self.log, &line.to_string())
    }
}
