//! Joins pods' names and their processes, without the API server or the container runtime.
//!
//! The kubelet names its logs after each pod's UID and each container's id, and a process's control
//! group has one of those in its name, or both.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::processes;
use super::root::{FileError, HostRoot};
use crate::base::object_name::ObjectName;

/// Its entries are `NAMESPACE_POD_UID`.
pub const POD_LOGS: &str = "/var/log/pods";
/// Its entries are `POD_NAMESPACE_CONTAINER-ID.log`.
const CONTAINER_LOGS: &str = "/var/log/containers";
const MAX_CGROUP_BYTES: u64 = 16 << 10;

/// The pods that the kubelet has run here and not yet cleaned up, by UID and by container id.
#[derive(Default)]
pub struct PodNames(BTreeMap<String, ObjectName>);

impl PodNames {
    pub fn read(root: &HostRoot) -> Result<Self, FileError> {
        let containers = root.list(CONTAINER_LOGS).unwrap_or_default();
        Ok(Self::of_logs(&root.list(POD_LOGS)?, &containers))
    }

    fn of_logs(pods: &[PathBuf], containers: &[PathBuf]) -> Self {
        let of_pods = pods.iter().filter_map(|path| {
            let [namespace, pod, uid] = fields(path)?;
            entry(uid, namespace, pod)
        });
        let of_containers = containers.iter().filter_map(|path| {
            let [pod, namespace, container] = fields(path)?;
            let (_, id) = container.strip_suffix(".log")?.rsplit_once('-')?;
            entry(id, namespace, pod)
        });
        Self(of_pods.chain(of_containers).collect())
    }

    pub fn of_process(&self, pid: u32) -> Option<&ObjectName> {
        let groups = processes::read(pid, "cgroup", MAX_CGROUP_BYTES)?;
        self.of_cgroups(&String::from_utf8_lossy(&groups))
    }

    /// With the systemd driver, the groups are `kubepods-burstable-podUID.slice`, with underscores in
    /// the UID, and `RUNTIME-ID.scope`. The innermost counts, since a node may itself run in a pod.
    fn of_cgroups(&self, groups: &str) -> Option<&ObjectName> {
        groups.rsplit(['/', '\n']).find_map(|group| {
            let key = match group
                .strip_suffix(".slice")
                .or(group.strip_suffix(".scope"))
            {
                Some(unit) => unit.rsplit('-').next()?.replace('_', "-"),
                None => group.into(),
            };
            self.0.get(key.strip_prefix("pod").unwrap_or(&key))
        })
    }

    pub fn processes_of(&self, pod: &ObjectName) -> io::Result<Vec<u32>> {
        Ok(processes::list()?
            .filter(|it| self.of_process(*it) == Some(pod))
            .collect())
    }
}

fn fields(path: &Path) -> Option<[&str; 3]> {
    Vec::from_iter(path.file_name()?.to_str()?.split('_'))
        .try_into()
        .ok()
}

fn entry(key: &str, namespace: &str, pod: &str) -> Option<(String, ObjectName)> {
    let name = format!("{namespace}/{pod}").parse().ok()?;
    (!key.is_empty()).then(|| (key.into(), name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_found_under_either_cgroup_driver() {
        let folders = [
            "shop_cart-5d9c7_0a-1b",
            "shop_pod-0_ffee",
            "stray",
            "a_b\n_c",
        ];
        let logs = ["cart-5d9c7_shop_web-app-88bb.log".into()];
        let names = PodNames::of_logs(&folders.map(PathBuf::from), &logs);
        assert_eq!(names.0.len(), 3);
        let name = |groups| names.of_cgroups(groups).map(ObjectName::to_string);
        for groups in [
            "0::/kubepods/burstable/pod0a-1b/77aa\n",
            "0::/../../kubepods-burstable-pod0a_1b.slice/cri-containerd-77aa.scope\n",
            "0::/k8s.io/88bb\n",
            "0::/system.slice/crio-88bb.scope\n",
            "4:cpu:/kubepods/podffee/x/kubepods/pod0a-1b/77aa\n0::/\n",
        ] {
            assert_eq!(name(groups).as_deref(), Some("shop/cart-5d9c7"), "{groups}");
        }
        assert_eq!(name("0::/system.slice/kubelet.service\n"), None);
    }
}
