//! Finds the rule that answers an ask, and the rules that would answer its like.

use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::Setup;
use crate::{
    Ask, AskType, Decision, Rule,
    wire::{shell::Script, without_dots},
};

/// A longer script is not kept as a rule.
const LONGEST_KEPT: usize = 16 << 10;

const MOVES: [&str; 3] = ["cd", "pushd", "chdir"];
/// Each move doubles the folders that a script may be in.
const MOST_PLACES: usize = 16;

/// Declining errs towards a match, and accepting away from one.
const TO_DECLINE: MatchOptions = MatchOptions {
    case_sensitive: false,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};
/// Git and the engines run what is in some hidden folders, so a glob must spell out the dot.
const TO_ACCEPT: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

pub struct Judge<'a> {
    pub setup: &'a Setup,
    pub ask: &'a Ask,
}

impl Judge<'_> {
    /// Where several rules accept the parts of an ask together, this is the one for its first part.
    pub fn deciding<'r>(&self, rules: &'r [Rule]) -> Option<&'r Rule> {
        if rules.is_empty() || !self.is_judged() {
            return None;
        }
        let (accepts, declines): (Vec<_>, Vec<_>) =
            rules.iter().partition(|rule| rule.decision == Decision::Accept);
        let script = self.ask.script.as_deref().map(Script::read);
        let read = script.as_ref().and_then(Option::as_ref);
        let is_unread = script.is_some() && read.is_none();
        let decline = declines
            .into_iter()
            .find(|rule| self.declines(rule, read) || is_unread && rule.command.is_some());
        decline.or_else(|| {
            self.accepting(&accepts, read).filter(|_| self.ask.offers(Decision::Accept))
        })
    }

    /// They accept this very script, these very files, or this tool.
    pub fn for_session(&self) -> Vec<Rule> {
        let Ask { script, paths, name, kind, .. } = self.ask;
        let file = |path: &String| {
            Some(Rule::path(Decision::Accept, Pattern::escape(self.real(path)?.to_str()?)))
        };
        match (script, name) {
            _ if !self.is_judged() => Vec::new(),
            (Some(script), _)
                if script.len() <= LONGEST_KEPT
                    && !script.trim().is_empty()
                    && self.runs_inside() =>
            {
                vec![Rule::script(Decision::Accept, script)]
            }
            (Some(_), _) => Vec::new(),
            (None, Some(name))
                if paths.is_empty() && *kind == AskType::Tool && !name.trim().is_empty() =>
            {
                vec![Rule::tool(Decision::Accept, Pattern::escape(name))]
            }
            (None, _) => paths.iter().map(file).collect::<Option<_>>().unwrap_or_default(),
        }
    }

    fn is_judged(&self) -> bool {
        matches!(self.ask.kind, AskType::Command | AskType::FileChange | AskType::Tool)
    }

    fn declines(&self, rule: &Rule, script: Option<&Script>) -> bool {
        let begins = |prefix: &Vec<String>, words: &Vec<String>| {
            let ((wanted, rest), (program, arguments)) =
                prefix.split_first().zip(words.split_first())?;
            Some(
                (program == wanted || program.rsplit('/').next() == Some(wanted))
                    && arguments.starts_with(rest),
            )
        };
        let mut commands = script.iter().flat_map(|script| &script.mentioned);
        let mut files = self
            .ask
            .paths
            .iter()
            .flat_map(|path| [Some(self.as_written(path)), self.real(path)])
            .flatten();
        rule.command
            .as_ref()
            .is_some_and(|prefix| commands.any(|words| begins(prefix, words) == Some(true)))
            || rule.path.is_some() && files.any(|file| self.covers(rule, &file, TO_DECLINE))
            || rule.script.is_some() && rule.script == self.ask.script
            || self.is_its_tool(rule, TO_DECLINE)
    }

    fn accepting<'r>(&self, rules: &[&'r Rule], script: Option<&Script>) -> Option<&'r Rule> {
        let find = |fits: &dyn Fn(&Rule) -> bool| rules.iter().copied().find(|rule| fits(rule));
        let first_of_all = |found: Option<Vec<&'r Rule>>| found?.first().copied();
        if self.ask.script.is_some() {
            let for_words = |words: &Vec<String>| {
                find(&|rule| rule.command.as_ref().is_some_and(|prefix| words.starts_with(prefix)))
            };
            let by_words = || {
                first_of_all(
                    script
                        .filter(|script| script.is_plain && self.stays_inside(script))?
                        .commands
                        .iter()
                        .map(for_words)
                        .collect(),
                )
            };
            return find(&|rule| rule.script == self.ask.script)
                .or_else(by_words)
                .filter(|_| self.runs_inside());
        }
        let for_file = |path: &String| {
            let file = self.real(path)?;
            find(&|rule| self.covers(rule, &file, TO_ACCEPT))
        };
        find(&|rule| self.is_its_tool(rule, TO_ACCEPT))
            .or_else(|| first_of_all(self.ask.paths.iter().map(for_file).collect()))
    }

    /// The same words do something else in another folder.
    fn runs_inside(&self) -> bool {
        self.ask
            .cwd
            .as_ref()
            .is_none_or(|cwd| self.real(cwd).is_some_and(|cwd| self.is_inside(&cwd)))
    }

    /// A `cd` may fail, so the next one is followed from every folder that the script may be in.
    fn stays_inside(&self, script: &Script) -> bool {
        let mut places = vec![PathBuf::from(self.ask.cwd.as_deref().unwrap_or("."))];
        let mut moves = script
            .commands
            .iter()
            .filter(|words| words.first().is_some_and(|name| MOVES.contains(&name.as_str())));
        moves.all(|words| {
            let [_, target] = &words[..] else { return false };
            // A shell takes `..` back along a link, and the kernel does not.
            let is_direct = !target.starts_with(['-', '+']) && !target.contains("..");
            let enter = |place: &PathBuf| {
                self.real(place.join(target).to_str()?).filter(|place| self.is_inside(place))
            };
            let entered = places.iter().map(enter).collect::<Option<Vec<_>>>();
            entered.map(|entered| places.extend(entered)).is_some()
                && is_direct
                && places.len() <= MOST_PLACES
        })
    }

    fn is_inside(&self, real: &Path) -> bool {
        let spec = &self.setup.spec;
        spec.add_dirs
            .iter()
            .map(PathBuf::as_path)
            .chain([spec.working_folder()])
            .any(|folder| real.starts_with(folder))
    }

    /// OpenCode and Gemini CLI join a server's name and its tool's with `_`.
    fn is_its_tool(&self, rule: &Rule, options: MatchOptions) -> bool {
        let mut globs = rule.tool.iter().flat_map(|glob| [glob.clone(), glob.replace('.', "_")]);
        let name = self.ask.name.as_ref().filter(|_| self.ask.kind == AskType::Tool);
        name.is_some_and(|name| {
            globs.any(|glob| Pattern::new(&glob).is_ok_and(|glob| glob.matches_with(name, options)))
        })
    }

    fn covers(&self, rule: &Rule, file: &Path, options: MatchOptions) -> bool {
        let folder = Pattern::escape(&self.setup.spec.working_folder().to_string_lossy());
        let glob = rule.path.as_ref().map(|glob| without_dots(&Path::new(&folder).join(glob)));
        glob.and_then(|glob| Pattern::new(glob.to_str()?).ok())
            .is_some_and(|glob| glob.matches_path_with(file, options))
    }

    fn as_written(&self, path: &str) -> PathBuf {
        without_dots(&self.setup.spec.working_folder().join(path))
    }

    /// With its links followed.
    fn real(&self, path: &str) -> Option<PathBuf> {
        let real = (self.setup.resolve)(&self.setup.spec.working_folder().join(path));
        real.filter(|real| real.components().all(|part| part != Component::ParentDir))
    }
}
