//! What each folder of `src` may import. docs/architecture.md describes the layers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// From the bottom up. A folder may import only the folders before it.
const LAYERS: [&str; 12] = [
    "base", "contract", "sys", "roster", "witness", "why", "engine", "checks", "fleet", "output",
    "cli", "fuzz",
];

/// The only modules that may do I/O or read the clock. `*` stands for any one name.
const IMPURE: [&str; 17] = [
    "base::clock",
    "sys",
    "roster::live",
    "witness::lending",
    "witness::server",
    "why::collect",
    "roster::publishing::documents",
    "engine::board",
    "engine::definition",
    "engine::losses",
    "engine::recording",
    "engine::watch",
    "checks::*::collect",
    "checks::*::carried",
    "output",
    "cli",
    "fuzz",
];

const SIGNS_OF_IO: [&str; 12] = [
    "std::fs",
    "std::io",
    "std::env",
    "std::process",
    "std::thread",
    "TcpStream",
    "UdpSocket",
    "rustix::",
    "aya::",
    "tokio::",
    "::now()",
    "crate::sys",
];

type ModulePath = Vec<String>;

/// One source file, without its tests.
struct Module {
    path: ModulePath,
    is_folder: bool,
    text: String,
}

impl Module {
    fn name(&self) -> String {
        self.path.join("::")
    }

    /// Each path that starts with `crate::`, `super::` or `self::`, from the crate's root.
    fn imports(&self) -> Vec<ModulePath> {
        let code = self.text.lines().filter(|it| !it.trim().starts_with("//"));
        let code = Vec::from_iter(code).join(" ");
        let mut found = Vec::new();
        for start in ["crate::", "super::", "self::"] {
            let places = code.match_indices(start).map(|(at, _)| at);
            for at in places.filter(|&at| !code[..at].ends_with("::")) {
                found.extend(paths_at(&code[at..]).iter().map(|it| self.resolve(it)));
            }
        }
        found
    }

    fn resolve(&self, path: &str) -> ModulePath {
        let mut resolved = self.path.clone();
        for name in path.split("::") {
            match name {
                "crate" => resolved.clear(),
                "super" => _ = resolved.pop(),
                "self" => {}
                name => resolved.push(name.into()),
            }
        }
        resolved
    }
}

/// The path that `code` starts with, or each of them if it has a list in braces.
fn paths_at(code: &str) -> Vec<String> {
    let is_in_path = |it: char| it.is_alphanumeric() || "_:".contains(it);
    let (path, rest) = code.split_at(code.find(|it| !is_in_path(it)).unwrap());
    let Some(list) = rest.strip_prefix('{').filter(|_| path.ends_with("::")) else {
        return vec![path.into()];
    };
    let names = list.split('}').next().unwrap().split(',');
    let names = names.filter_map(|it| it.split_whitespace().next());
    names.map(|name| format!("{path}{name}")).collect()
}

fn is_within(path: &[String], pattern: &str) -> bool {
    let mut names = path.iter();
    (pattern.split("::")).all(|wanted| names.next().is_some_and(|it| [it, "*"].contains(&wanted)))
}

fn modules() -> Vec<Module> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut left, mut found) = (vec![root.clone()], Vec::new());
    while let Some(file) = left.pop() {
        if ["tests", "samples"]
            .map(Some)
            .contains(&file.file_stem().unwrap().to_str())
        {
            continue;
        } else if file.is_dir() {
            left.extend(fs::read_dir(file).unwrap().map(|it| it.unwrap().path()));
        } else if file.extension().unwrap() == "rs" {
            let inside = file.strip_prefix(&root).unwrap().with_extension("");
            let mut path = Vec::from_iter(inside.iter().map(|it| it.to_string_lossy().into()));
            let is_folder = path.pop_if(|it| *it == "mod").is_some();
            let text = fs::read_to_string(&file).unwrap();
            let text = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            found.push(Module {
                path,
                is_folder,
                text: text.into(),
            });
        }
    }
    found.retain(|it| !["lib", "main"].contains(&&*it.name()));
    found
}

#[test]
fn the_top_holds_only_the_layers() {
    let top = modules().into_iter().filter(|it| it.path.len() == 1);
    let top = BTreeMap::from_iter(top.map(|it| (it.name(), it.is_folder)));
    assert_eq!(top, LAYERS.map(|it| (it.into(), true)).into());
}

#[test]
fn no_import_runs_upwards() {
    let level = |path: &[String]| LAYERS.iter().position(|it| is_within(path, it)).unwrap();
    for module in modules() {
        let is_above = |it: &ModulePath| level(it) > level(&module.path);
        let upwards = module.imports().into_iter().find(is_above);
        assert_eq!(upwards, None, "in {}", module.name());
    }
}

#[test]
fn no_check_imports_another() {
    for module in modules()
        .iter()
        .filter(|it| is_within(&it.path, "checks::*"))
    {
        let is_of_another = |it: &ModulePath| is_within(it, "checks") && it[1] != module.path[1];
        let foreign = module.imports().into_iter().find(is_of_another);
        assert_eq!(foreign, None, "in {}", module.name());
    }
}

/// The files of one folder are one unit, and may need each other.
#[test]
fn no_circle_of_imports_runs_through_a_folder() {
    let modules = modules();
    let mut imported = BTreeMap::<&[String], BTreeSet<ModulePath>>::new();
    for module in &modules {
        for mut import in module.imports() {
            // An import joins the two neighbors at which the paths part.
            let Some(fork) = module.path.iter().zip(&import).position(|(a, b)| a != b) else {
                continue;
            };
            import.truncate(fork + 1);
            let neighbors = imported.entry(&module.path[..=fork]).or_default();
            neighbors.insert(import);
        }
    }
    let is_in_a_circle = |folder: &&Module| {
        let (mut reached, mut left) = (BTreeSet::new(), vec![&folder.path]);
        while let Some(next) = left.pop() {
            let neighbors = imported.get(&next[..]).into_iter().flatten();
            left.extend(neighbors.filter(|it| reached.insert(*it)));
        }
        reached.contains(&folder.path)
    };
    let folders = modules.iter().filter(|it| it.is_folder);
    let in_circles = Vec::from_iter(folders.filter(is_in_a_circle).map(Module::name));
    assert!(in_circles.is_empty(), "{in_circles:?}");
}

#[test]
fn the_rules_do_no_io_and_read_no_clock() {
    let is_impure = |path: &[String]| IMPURE.iter().any(|it| is_within(path, it));
    for module in modules().iter().filter(|it| !is_impure(&it.path)) {
        let sign = SIGNS_OF_IO.iter().find(|it| module.text.contains(**it));
        assert_eq!(sign, None, "in {}", module.name());
        // A check's own mod.rs joins its halves.
        let is_inside_a_check = is_within(&module.path, "checks::*::*");
        let is_collector = |it: &&ModulePath| is_within(it, "checks::*::collect");
        let imports = module.imports();
        let collector = imports
            .iter()
            .find(is_collector)
            .filter(|_| is_inside_a_check);
        assert_eq!(collector, None, "in {}", module.name());
    }
}

#[test]
fn each_folder_says_what_it_is_for() {
    for module in modules().iter().filter(|it| it.is_folder) {
        assert!(module.text.starts_with("//! "), "{}", module.name());
    }
}
