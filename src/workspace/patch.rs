//! Writes changes in git's patch format, with a `#` line for what that format cannot say.

use std::{
    fmt::Write,
    time::{Duration, Instant},
};

use similar::{Algorithm, DiffTag};

use super::{
    changes::ChangeSet,
    disk::Version,
    objects::{ObjectId, Objects},
    path::TreePath,
    renames::{self, FilePair},
};
use crate::payload::{Diff, FileDiff, FileStatus};

/// For the whole patch. Past this, hunks are correct but no longer the shortest.
const PATIENCE: Duration = Duration::from_secs(3);
/// A larger file counts as binary.
const LARGEST_TEXT: u64 = 8 << 20;
const CONTEXT_LINES: usize = 3;
const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// With the bytes of binary files, as `git apply` needs them.
    Exact,
    /// Binary files are only named, and text in another encoding is shown as text.
    Readable,
    /// The same with only `---`, `+++` and hunks, and notes in brackets. Programs read a repair's in this form.
    Plain,
}

pub struct Patch {
    pub diff: Diff,
    /// Whether a file was left out because of the limit.
    pub is_cut: bool,
}

/// Files that would take it past `limit` bytes are only listed. Blocks.
pub fn patch(set: &ChangeSet, objects: &Objects, form: Form, limit: usize) -> Patch {
    let writer = Writer { objects, form, deadline: Instant::now() + PATIENCE };
    let (mut whole, mut files, mut left_out) = (String::new(), Vec::new(), 0);
    for pair in renames::pair_up(set, objects) {
        let (mut file, body) = writer.file(&pair, limit.saturating_sub(whole.len()));
        match body.map(|body| heading(&pair, file.note.as_deref(), form) + &body) {
            Some(text) if whole.len() + text.len() <= limit => whole += &text,
            _ => {
                left_out += 1;
                file.note.get_or_insert_with(|| "too long to show".into());
            }
        }
        files.push(file);
    }
    if left_out > 0 {
        let _ = writeln!(
            whole,
            "# {left_out} of the files are too long to show; `turnwire diff` has all"
        );
    }
    Patch { diff: Diff { diff: whole, files }, is_cut: left_out > 0 }
}

/// Only lists the files, and says `why` their content is left out. Blocks.
pub fn without_content(set: &ChangeSet, objects: &Objects, why: &str) -> Diff {
    let writer = Writer { objects, form: Form::Readable, deadline: Instant::now() + PATIENCE };
    let listed = |pair: &FilePair| {
        let (mut file, _) = writer.file(pair, 0);
        file.note.get_or_insert_with(|| why.into());
        file
    };
    let files = Vec::from_iter(renames::pair_up(set, objects).iter().map(listed));
    let diff = if files.is_empty() {
        String::new()
    } else {
        format!("# {why}; `turnwire diff` has all\n")
    };
    Diff { diff, files }
}

fn heading(pair: &FilePair, note: Option<&str>, form: Form) -> String {
    if form != Form::Plain {
        return note
            .map(|note| format!("# {}: {note}\n", quoted("", pair.new_path)))
            .unwrap_or_default();
    }
    let side = |version: Version, prefix, path| {
        if version.is_blank() { "/dev/null".into() } else { quoted(prefix, path) }
    };
    let (old, new) =
        (side(pair.before, "a/", pair.old_path), side(pair.after, "b/", pair.new_path));
    format!("--- {old}\n+++ {new}\n{}", note.map(|note| format!("[{note}]\n")).unwrap_or_default())
}

/// A version's text, unless it is binary, very large or has no copy. An absent file has none.
pub fn text(version: Version, objects: &Objects) -> Option<String> {
    // Only UTF-16 has zero bytes in its text, and decoding a large binary file is slow.
    let may_be_text = |bytes: &Vec<u8>| {
        memchr::memchr(0, bytes).is_none() || encoding_rs::Encoding::for_bom(bytes).is_some()
    };
    let bytes = small_content(version, objects).filter(may_be_text)?;
    Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned()).filter(|text| !text.contains('\0'))
}

/// The same, but only if the text is the very bytes.
fn exact_text(version: Version, objects: &Objects) -> Option<String> {
    String::from_utf8(small_content(version, objects)?).ok().filter(|text| !text.contains('\0'))
}

fn small_content(version: Version, objects: &Objects) -> Option<Vec<u8>> {
    let Some(id) = version.content() else { return version.is_blank().then(Vec::new) };
    objects.size(id).filter(|size| *size <= LARGEST_TEXT).and_then(|_| objects.content(id).ok())
}

struct Writer<'a> {
    objects: &'a Objects,
    form: Form,
    deadline: Instant,
}

impl Writer<'_> {
    /// The text is `None` if it would be far longer than `room`.
    fn file(&self, pair: &FilePair, room: usize) -> (FileDiff, Option<String>) {
        let FilePair { old_path, new_path, before, after, is_ignored, is_withheld } = *pair;
        let status = match (before.is_blank(), after.is_blank()) {
            (true, _) => FileStatus::Added,
            (_, true) => FileStatus::Deleted,
            _ if old_path != new_path => FileStatus::Renamed,
            _ => FileStatus::Modified,
        };
        let mut file = FileDiff {
            path: new_path.name().into(),
            status,
            added: 0,
            removed: 0,
            old_path: (old_path != new_path).then(|| old_path.name().into()),
            note: None,
        };
        let lacks_copy = |version: Version| {
            version.is_uncovered()
                || version.content().is_some_and(|id| self.objects.size(id).is_none())
        };
        // An ignored file is often where the secrets are.
        if is_ignored || is_withheld || lacks_copy(before) || lacks_copy(after) {
            let why = if is_ignored {
                "git ignores it"
            } else if is_withheld {
                "the agent's rules do not let it be read"
            } else {
                "it is too large or unreadable"
            };
            let from = (old_path != new_path).then(|| format!(" from {}", quoted("", old_path)));
            file.note = Some(format!(
                "{status}{}; {why}, so its content is not shown",
                from.unwrap_or_default()
            ));
            return (file, Some(String::new()));
        }
        let is_link = |version| matches!(version, Version::Link(_));
        // Git has no other way to say that a file became a link.
        let parts = if status == FileStatus::Modified && is_link(before) != is_link(after) {
            vec![
                FilePair { after: Version::Absent, ..*pair },
                FilePair { before: Version::Absent, ..*pair },
            ]
        } else {
            vec![*pair]
        };
        let mut notes = Vec::new();
        if let (Version::File { mode: old, .. }, Version::File { mode: new, .. }) = (before, after)
        {
            notes.extend((old != new).then(|| format!("its mode changed from {old:o} to {new:o}")));
        }
        let body = parts.iter().map(|part| self.entry(part, room, &mut file, &mut notes)).collect();
        file.note = (!notes.is_empty()).then(|| notes.join("; "));
        (file, body)
    }

    fn entry(
        &self,
        pair: &FilePair,
        room: usize,
        file: &mut FileDiff,
        notes: &mut Vec<String>,
    ) -> Option<String> {
        let FilePair { old_path, new_path, before, after, .. } = *pair;
        let mut header = match (git_mode(before), git_mode(after)) {
            (None, Some(mode)) => format!("new file mode {mode}\n"),
            (Some(mode), None) => format!("deleted file mode {mode}\n"),
            (Some(old), Some(new)) if old != new => format!("old mode {old}\nnew mode {new}\n"),
            _ => String::new(),
        };
        if old_path != new_path {
            let (from, to) = (quoted("", old_path), quoted("", new_path));
            let _ = writeln!(header, "rename from {from}\nrename to {to}");
        }
        let (old_name, new_name) = (quoted("a/", old_path), quoted("b/", new_path));
        let first_line = format!("diff --git {old_name} {new_name}\n");
        let (old_id, new_id) = (before.content(), after.content());
        if old_id == new_id {
            let is_shown = self.form != Form::Plain && !header.is_empty();
            return Some(if is_shown { first_line + &header } else { String::new() });
        }
        let side = |id: Option<_>, name| if id.is_some() { name } else { "/dev/null".to_owned() };
        let (old_name, new_name) = (side(old_id, old_name), side(new_id, new_name));
        let length = old_id.or(new_id)?.bytes().len() * 2;
        let hex = |id: Option<ObjectId>| id.map_or("0".repeat(length), String::from);
        let mode = git_mode(after).filter(|_| git_mode(before) == git_mode(after));
        let mode = mode.map(|mode| format!(" {mode}")).unwrap_or_default();

        let both = |read: fn(Version, &Objects) -> Option<String>| {
            read(before, self.objects).zip(read(after, self.objects))
        };
        let readable =
            || (self.form != Form::Exact).then(|| both(text))?.filter(|(old, new)| old != new);
        let Some((old, new)) = both(exact_text).or_else(readable) else {
            notes.push("it is binary, very large or not UTF-8".into());
            let body = match self.form {
                Form::Plain => return Some(String::new()),
                Form::Readable => format!("Binary files {old_name} and {new_name} differ\n"),
                Form::Exact => {
                    let (forward, back) =
                        (self.literal(new_id, room)?, self.literal(old_id, room)?);
                    format!("GIT binary patch\n{forward}{back}")
                }
            };
            return Some(format!(
                "{first_line}{header}index {}..{}{mode}\n{body}",
                hex(old_id),
                hex(new_id)
            ));
        };
        if old_id.and(new_id).is_some() && old.replace("\r\n", "\n") == new.replace("\r\n", "\n") {
            let now = if new.len() > old.len() { "CRLF" } else { "LF" };
            notes.push(format!("only its line ends changed, to {now}"));
        }
        let mut entry =
            format!("{first_line}{header}index {:.10}..{:.10}{mode}\n", hex(old_id), hex(new_id));
        if !(old.is_empty() && new.is_empty()) {
            // The tab shows where a name with a space in it ends.
            let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
            let _ = writeln!(
                entry,
                "--- {old_name}{}\n+++ {new_name}{}",
                end(&old_name),
                end(&new_name)
            );
        }
        if self.form == Form::Plain {
            entry.clear();
        }
        self.hunks(&old, &new, &mut entry, file);
        Some(entry)
    }

    /// As in git, only a line feed ends a line.
    fn hunks(&self, old: &str, new: &str, out: &mut String, file: &mut FileDiff) {
        let [old, new] = [old, new].map(|text| Vec::from_iter(text.split_inclusive('\n')));
        let edits = similar::capture_diff_slices_deadline(
            Algorithm::Myers,
            &old,
            &new,
            Some(self.deadline),
        );
        for group in similar::group_diff_ops(edits, CONTEXT_LINES) {
            let _ = writeln!(out, "{}", similar::udiff::UnifiedHunkHeader::new(&group));
            for (tag, old_range, new_range) in group.iter().map(|edit| edit.as_tag_tuple()) {
                if tag == DiffTag::Equal {
                    write_lines(out, ' ', &old[old_range]);
                } else {
                    file.removed += old_range.len() as u64;
                    file.added += new_range.len() as u64;
                    write_lines(out, '-', &old[old_range]);
                    write_lines(out, '+', &new[new_range]);
                }
            }
        }
    }

    /// The content compressed, in lines of base 85 that each begin with a letter for their length.
    fn literal(&self, id: Option<ObjectId>, room: usize) -> Option<String> {
        let fits = |id: &ObjectId| self.objects.size(*id).is_some_and(|size| size <= room as u64);
        let bytes =
            id.map_or(Some(Vec::new()), |id| self.objects.content(Some(id).filter(fits)?).ok())?;
        let mut out = format!("literal {}\n", bytes.len());
        for line in miniz_oxide::deflate::compress_to_vec_zlib(&bytes, 1).chunks(52) {
            out.push(BASE85[9 + line.len()].into());
            for group in line.chunks(4) {
                let mut padded = [0; 4];
                padded[..group.len()].copy_from_slice(group);
                let digit =
                    |place| BASE85[(u32::from_be_bytes(padded) / 85_u32.pow(place) % 85) as usize];
                out.extend([4, 3, 2, 1, 0].map(digit).map(char::from));
            }
            out.push('\n');
        }
        Some(out + "\n")
    }
}

fn write_lines(out: &mut String, mark: char, lines: &[&str]) {
    for line in lines {
        let ending = if line.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
        let _ = write!(out, "{mark}{line}{ending}");
    }
}

fn git_mode(version: Version) -> Option<&'static str> {
    match version {
        Version::File { mode, .. } => Some(if mode & 0o100 == 0 { "100644" } else { "100755" }),
        Version::Link(_) => Some("120000"),
        _ => None,
    }
}

/// A name that could pass for more of the patch is written as a C string.
fn quoted(prefix: &str, path: &TreePath) -> String {
    let is_plain = |c: char| !c.is_control() && c != '"' && c != '\\';
    if let Some(name) = str::from_utf8(path.bytes()).ok().filter(|name| name.chars().all(is_plain))
    {
        return format!("{prefix}{name}");
    }
    let escape = |byte: &u8| match char::from(*byte) {
        c if c.is_ascii() && is_plain(c) => c.to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{prefix}{}\"", String::from_iter(path.bytes().iter().map(escape)))
}
