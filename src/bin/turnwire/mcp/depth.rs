//! How deeply agents may start agents.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};
use turnwire::Config;

const VARIABLE: &str = "TURNWIRE_MCP_LEVELS_LEFT";
const MOST_ANCESTORS: usize = 64;

/// The levels of agents that may still be started below this process.
#[derive(Clone, Copy)]
pub struct Depth(u32);

impl Depth {
    /// Codex gives its MCP servers almost none of its variables, so the processes above this one are asked too.
    pub fn of_this_process(most: u32) -> Self {
        let (mut system, prefix) = (System::new(), format!("{VARIABLE}="));
        let (mut next, mut left) = (sysinfo::get_current_pid().ok(), most);
        for _ in 0..MOST_ANCESTORS {
            let Some(id) = next else { break };
            let wanted = ProcessRefreshKind::nothing().with_environ(UpdateKind::Always);
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), true, wanted);
            let Some(process) = system.process(id) else { break };
            let given = process
                .environ()
                .iter()
                .filter_map(|entry| entry.to_str()?.strip_prefix(&prefix)?.parse().ok());
            (next, left) = (process.parent(), given.fold(left, u32::min));
        }
        Self(left)
    }

    pub fn is_spent(self) -> bool {
        self.0 == 0
    }

    pub fn passed_on(self, config: Config) -> Config {
        config.environment(
            std::env::vars_os()
                .chain([(VARIABLE.into(), self.0.saturating_sub(1).to_string().into())]),
        )
    }
}
