//! Follows the list of witnesses, in `--witness-file` or else in the roster.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use tracing::warn;

use super::apply;
use crate::base::clock::Moment;
use crate::base::text::printable;
use crate::checks::routing::model::Routing;
use crate::checks::routing::state::WitnessChange;
use crate::checks::routing::topology::roster::{Member, Roster};
use crate::engine::settings::Settings;
use crate::engine::watch::feed::Feed;
use crate::engine::watch::helper::Helper;
use crate::witness::list::{self, Listed};

const MAX_FILE_BYTES: u64 = 16 << 20;

type Reading = Result<Vec<Listed>, String>;

pub struct ListReader {
    own_name: String,
    /// Replies `None` while the file is unchanged. A read may hang, so it has its own thread.
    file: Option<Helper<(), Option<Reading>>>,
    roster_revision: u64,
}

impl ListReader {
    pub fn start(settings: &Settings) -> io::Result<Self> {
        let file = settings.witness_file.clone().map(|path| {
            let mut known = None;
            let read = move |()| {
                let version = path
                    .metadata()
                    .map(|it| (it.ino(), it.len(), it.mtime(), it.mtime_nsec()));
                let version = Some(version.map_err(|it| it.kind()));
                let failure =
                    |why| printable(format!("cannot read {}: {why}", path.display()), 400);
                (std::mem::replace(&mut known, version) != version)
                    .then(|| read_file(&path).map_err(failure))
            };
            io::Result::Ok(Helper::start("witness list", Duration::ZERO, read)?.asked(()))
        });
        Ok(Self {
            own_name: settings.node_name.clone(),
            file: file.transpose()?,
            roster_revision: 0,
        })
    }

    /// A file that cannot be read leaves the last list in force.
    pub fn follow(&mut self, routing: &mut Feed<Routing>, now: Moment) {
        let roster = &routing.observations.roster;
        let reading = match &mut self.file {
            Some(file) => {
                let reading = file.reply().and_then(|(_, it)| it);
                file.ask_if_due(Moment::now(), || ());
                reading
            }
            None => (std::mem::replace(&mut self.roster_revision, roster.revision)
                != roster.revision)
                .then(|| Ok(of_roster(roster))),
        };
        let Some(reading) = reading else { return };
        let failure = reading.as_ref().err().cloned();
        if failure != routing.observations.witnesses.unreadable {
            failure.iter().for_each(|why| warn!("{why}"));
            apply(routing, now, WitnessChange::Unreadable(failure));
        }
        let Ok(listed) = reading else { return };
        let (here, mut others): (Vec<_>, Vec<_>) =
            listed.into_iter().partition(|it| it.node == self.own_name);
        let here = Vec::from_iter(here.into_iter().map(|it| it.address));
        others.sort_by_key(|it| it.address);
        let known = &routing.observations.witnesses;
        if here != known.listed_here || !known.peers.iter().map(|it| &it.listed).eq(&others) {
            apply(routing, now, WitnessChange::Listed(here, others));
        }
    }
}

fn read_file(path: &Path) -> Result<Vec<Listed>, String> {
    let mut text = String::new();
    let file = File::open(path).map(|it| it.take(MAX_FILE_BYTES + 1));
    match file.and_then(|mut it| it.read_to_string(&mut text)) {
        Ok(length) if length as u64 > MAX_FILE_BYTES => Err("it is larger than 16 MiB".into()),
        Ok(_) => list::parse(&text),
        Err(error) => Err(error.to_string()),
    }
}

/// A Node's first address stands for it in both families, so that one fault is one finding.
fn of_roster(roster: &Roster) -> Vec<Listed> {
    let of_member = |member: &Member| {
        let witnesses = member.witness().iter().filter_map(|&address| {
            let host = member.addresses().next()?;
            Some(Listed {
                node: member.name().into(),
                host,
                address,
            })
        });
        Vec::from_iter(witnesses)
    };
    roster.members().iter().flat_map(of_member).collect()
}
