//! Reads a shell script as far as rules need: which commands it has, and whether it has anything else.

use tree_sitter::{Node, Parser};

/// A longer script is not read.
const LONGEST: usize = 64 << 10;
/// How many shells inside each other are looked into.
const DEEPEST: usize = 4;
/// A command of more words is not read again after each further redirection.
const MOST_WORDS: usize = 16;
const SHELLS: [&str; 4] = ["sh", "bash", "zsh", "dash"];
/// A model can name any program as its shell, such as one that it has written.
const SYSTEM_FOLDERS: [&str; 6] =
    ["", "/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin", "/run/current-system/sw/bin"];
/// All the nodes of a plain script.
const PLAIN: [&str; 16] = [
    "program",
    "list",
    "pipeline",
    "command",
    "command_name",
    "word",
    "number",
    "raw_string",
    "string",
    "string_content",
    "concatenation",
    "\"",
    "&&",
    "||",
    "|",
    ";",
];

pub struct Script {
    /// The words of its commands, with those of a wrapped script in the place of their shell.
    pub commands: Vec<Vec<String>>,
    /// Every command that it may run, shells included. A word that the shell would expand stays as written.
    pub mentioned: Vec<Vec<String>>,
    /// Whether it runs exactly those words, joined by nothing but `&&`, `||`, `|`, `;` and line ends.
    pub is_plain: bool,
}

impl Script {
    /// `None` if it is too long to read.
    pub fn read(text: &str) -> Option<Self> {
        Self::read_at(text, 0)
    }

    fn read_at(text: &str, depth: usize) -> Option<Self> {
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
        let tree = parser.parse(Some(text).filter(|text| text.len() <= LONGEST)?, None)?;
        let mut script = Self {
            commands: Vec::new(),
            mentioned: Vec::new(),
            is_plain: !tree.root_node().has_error(),
        };
        let (mut nodes, mut end) = (vec![tree.root_node()], 0);
        let mut words = Vec::new();
        while let Some(node) = nodes.pop() {
            let source = text.get(node.byte_range())?;
            script.is_plain &= PLAIN.contains(&node.kind()) && is_literal(node.kind(), source);
            if node.kind() == "command" {
                words = script.add(node, text, depth)?;
            } else if node.kind() == "file_redirect" {
                // The parser takes the arguments after a redirection for further files.
                let mut cursor = node.walk();
                let further =
                    Vec::from_iter(node.children_by_field_name("destination", &mut cursor).skip(1));
                if !further.is_empty() && words.len() < MOST_WORDS {
                    words.extend(further.iter().map(|node| word(node, text)));
                    script.mention(&words, depth)?;
                }
            }
            if node.child_count() == 0 || node.kind() == "string" {
                // The parser skips more as white space than a shell does.
                script.is_plain &= text.get(end..node.start_byte()).is_some_and(is_blank);
                end = node.end_byte();
            }
            let children = Vec::from_iter(node.children(&mut node.walk()));
            let is_read = node.kind() == "string" && script.is_plain;
            nodes.extend(children.into_iter().rev().filter(|_| !is_read));
        }
        script.is_plain &= text.get(end..).is_some_and(is_blank) && !script.commands.is_empty();
        Some(script)
    }

    fn add(&mut self, command: Node, text: &str, depth: usize) -> Option<Vec<String>> {
        let mut cursor = command.walk();
        let name = command.child_by_field_name("name");
        let nodes = Vec::from_iter(
            name.into_iter().chain(command.children_by_field_name("argument", &mut cursor)),
        );
        let is_space = |pair: &[Node]| {
            let gap = text.get(pair[0].end_byte()..pair[1].start_byte()).unwrap_or_default();
            !gap.is_empty() && !gap.contains('\n')
        };
        self.is_plain &= nodes.windows(2).all(is_space);
        let words = Vec::from_iter(nodes.iter().map(|node| word(node, text)));
        // To a shell this sets a variable, whatever the parser made of it.
        self.is_plain &= words.first().is_some_and(|program| !program.contains('='));
        match self.mention(&words, depth)?.pop().filter(|_| inner_script(&words).is_some()) {
            Some(inner) => {
                self.is_plain &= inner.is_plain;
                self.commands.extend(inner.commands);
            }
            None => self.commands.push(words.clone()),
        }
        Some(words)
    }

    /// Gives the scripts that the command may hand to a shell.
    fn mention(&mut self, words: &[String], depth: usize) -> Option<Vec<Self>> {
        let timing =
            words.iter().take_while(|word| ["time", "-p"].contains(&word.as_str())).count();
        self.mentioned.extend((timing > 0).then(|| words.to_vec()));
        let words = &words[timing..];
        self.mentioned.push(words.to_vec());
        let program = words.first().and_then(|program| program.rsplit('/').next());
        let is_shell = depth < DEEPEST && program.is_some_and(|name| SHELLS.contains(&name));
        let texts =
            words.iter().skip_while(|word| !(word.starts_with('-') && word.contains('c'))).skip(1);
        let scripts = texts.filter(|_| is_shell).map(|text| Self::read_at(text, depth + 1));
        let mut scripts = scripts.collect::<Option<Vec<_>>>()?;
        self.mentioned.extend(scripts.iter_mut().flat_map(|script| script.mentioned.drain(..)));
        Some(scripts)
    }
}

fn word(node: &Node, text: &str) -> String {
    let source = text.get(node.byte_range()).unwrap_or_default();
    match shlex::split(source).as_deref() {
        Some([word]) => word.clone(),
        _ => source.into(),
    }
}

fn is_blank(text: &str) -> bool {
    text.bytes().all(|byte| b" \t\n".contains(&byte))
}

/// Whether a shell takes the node's text as it stands, but for its quotes.
fn is_literal(kind: &str, text: &str) -> bool {
    let is_special =
        |c: char| c.is_whitespace() || c.is_control() || r"*?[]{}()<>\$`!#".contains(c);
    match kind {
        "word" | "number" => {
            !text.contains(is_special)
                && !text.starts_with(['~', '='])
                && !text.contains("=~")
                && !text.contains(":~")
        }
        "string" => !text.contains(['$', '`', '\\']),
        _ => true,
    }
}

fn inner_script(words: &[String]) -> Option<&str> {
    let [shell, flag, script] = words else { return None };
    let (folder, name) = shell.rsplit_once('/').unwrap_or(("", shell));
    let is_shell = SHELLS.contains(&name) && SYSTEM_FOLDERS.contains(&folder);
    (is_shell && ["-c", "-lc"].contains(&flag.as_str())).then_some(script)
}

/// The script in a command line such as `/bin/bash -lc 'npm test'`, or else that line.
pub fn unwrapped(command: &str) -> String {
    shlex::split(command).as_deref().and_then(inner_script).unwrap_or(command).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_and_their_joints_are_plain() {
        let plain =
            Script::read("npm 'te'st -- \"a b\" --x=1 HEAD~1 && bash -c 'ls | wc'; pwd\nid")
                .unwrap();
        let commands = Vec::from_iter(plain.commands.iter().map(|words| words.join("+")));
        assert_eq!(
            (plain.is_plain, commands.join(" ")),
            (true, "npm+test+--+a b+--x=1+HEAD~1 ls wc pwd id".into())
        );
        for rest in [
            " $(id)",
            " `id`",
            " \"$(id)\"",
            " $X",
            " > f",
            " 2>&1",
            " <<< x",
            " <(id)",
            " &",
            " *",
            " {a,b}",
            " ~/x",
            " $'a'",
            " # a",
            "\\\nx",
            "\rx",
            "\u{a0}x",
            " '",
            " |& cat",
            "; (id)",
            "; A=1 id",
            "; f() { id; }",
            "; ! id",
        ] {
            assert!(!Script::read(&format!("npm test{rest}")).unwrap().is_plain, "{rest:?}");
        }
        assert!(Script::read(&"(".repeat(LONGEST)).is_some_and(|script| !script.is_plain));
    }

    #[test]
    fn a_command_is_found_wherever_it_is() {
        for text in [
            "echo \"$(rm -r x)\"",
            "if true; then A=1 \\rm -r x; fi",
            "sh -c 'rm -r x > y'",
            "bash -o pipefail -ec 'rm -r x' name",
            "id && rm 2>/dev/null -r x",
            "time rm -r x",
        ] {
            assert!(
                Script::read(text).unwrap().mentioned.contains(&vec![
                    "rm".into(),
                    "-r".into(),
                    "x".into()
                ]),
                "{text}"
            );
        }
    }

    #[test]
    fn a_shell_is_itself_a_command() {
        assert_eq!(
            Script::read("sh -c id").unwrap().mentioned,
            [vec!["sh", "-c", "id"], vec!["id"]]
        );
    }

    #[test]
    fn only_a_system_shell_is_unwrapped() {
        assert_eq!(unwrapped("/bin/bash -lc 'npm test'"), "npm test");
        assert_eq!(unwrapped("./bash -c 'npm test'"), "./bash -c 'npm test'");
    }

    #[cfg(unix)]
    #[test]
    fn bash_runs_the_words_that_a_plain_script_is_read_as() {
        const PIECES: [&str; 30] = [
            " ", " ", " ", "a", "b", "-x", "1", "=", "'", "'", "\"", "\"", "\\", "\n", "\nc ",
            ";c ", "&&c ", "\t", "\r", "$", "#", "~", ",", "é", "\u{a0}", "%", "^", "@", ":", "+",
        ];
        let (mut random, mut plain) = (fastrand::Rng::with_seed(18), 0);
        for _ in 0..3000 {
            let pieces = (0..random.usize(1..8)).map(|_| PIECES[random.usize(..PIECES.len())]);
            let text = format!("c {}", String::from_iter(pieces));
            let script = Script::read(&text).unwrap();
            if !script.is_plain || script.commands.iter().any(|words| words[0] != "c") {
                continue;
            }
            plain += 1;
            let whole = format!("c() {{ printf '%s\\0' c \"$@\" end; }}\n{text}");
            let ran = std::process::Command::new("bash")
                .env_clear()
                .args(["--norc", "-c", &whole])
                .output()
                .unwrap();
            let expected =
                String::from_iter(script.commands.iter().map(|words| words.join("\0") + "\0end\0"));
            assert_eq!(String::from_utf8_lossy(&ran.stdout), expected, "{text:?}");
        }
        assert!(plain > 300, "{plain}");
    }
}
