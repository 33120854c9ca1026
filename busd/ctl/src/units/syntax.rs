//! As much of systemd's syntax as it takes to read and write LD_PRELOAD.
//!
//! A value keeps its backslash escapes and its specifiers, so what is read can be written back unchanged.

/// Applies each `key=` of `section` in a file's `text` to `preload`.
pub fn apply(text: &str, section: &str, key: &str, preload: &mut Option<String>) {
    let (mut is_inside, mut line) = (false, String::new());
    let parts = text.trim_start_matches('\u{feff}').lines().map(str::trim).chain([""]);
    for part in parts.filter(|part| !part.starts_with(['#', ';'])) {
        line.push_str(part);
        if part.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1 {
            line.pop();
            line.push(' ');
            continue;
        }
        if let Some(header) = line.strip_prefix('[') {
            is_inside = header.strip_suffix(']') == Some(section);
        } else if let Some((_, value)) =
            line.split_once('=').filter(|(name, _)| is_inside && name.trim() == key)
        {
            let words = words(value);
            if words.is_empty() {
                *preload = None;
            } else if let Some(value) = words.iter().rev().find_map(|word| word.strip_prefix("LD_PRELOAD=")) {
                *preload = Some(value.to_owned());
            }
        }
        line.clear();
    }
}

fn words(value: &str) -> Vec<String> {
    let (mut words, mut quote, mut characters) = (vec![String::new()], None, value.chars());
    while let (Some(character), Some(word)) = (characters.next(), words.last_mut()) {
        match character {
            '\\' => word.extend([character].into_iter().chain(characters.next())),
            _ if quote == Some(character) => quote = None,
            '"' | '\'' if quote.is_none() => quote = Some(character),
            '"' => word.push_str("\\\""),
            ' ' | '\t' if quote.is_none() => words.push(String::new()),
            _ => word.push(character),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

/// The line that gives `key` an LD_PRELOAD of `value`, which is in systemd's syntax already.
pub fn assignment(key: &str, value: &str) -> String {
    format!("{key}=\"LD_PRELOAD={value}\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<String> {
        let mut preload = None;
        apply(text, "Service", "Environment", &mut preload);
        preload
    }

    #[test]
    fn the_last_assignment_in_the_section_counts() {
        for (lines, expected) in [
            ("Environment=A=1 LD_PRELOAD=a.so B=2", Some("a.so")),
            ("Environment = LD_PRELOAD=a.so\r\nEnvironment=B=2", Some("a.so")),
            ("Environment=LD_PRELOAD=a.so LD_PRELOAD='b.so %h/c.so'", Some("b.so %h/c.so")),
            ("Environment=A=1\\\n# remark\n  \"LD_PRELOAD=a.so\" \\", Some("a.so")),
            ("Environment=LD_PRELOAD=a.so\nEnvironment=", None),
            ("Environment=\"A=1 LD_PRELOAD=a.so\" MY_LD_PRELOAD=b.so", None),
            ("#Environment=LD_PRELOAD=a.so\n[Other]\nEnvironment=LD_PRELOAD=a.so", None),
        ] {
            assert_eq!(read(&format!("[Service]\n{lines}")).as_deref(), expected, "{lines}");
        }
    }

    #[test]
    fn a_value_that_is_written_back_reads_the_same() {
        let value = read(
            r#"[Service]
Environment='LD_PRELOAD=/a"b\x41%%.so c.so'"#,
        )
        .unwrap();
        assert_eq!(value, r#"/a\"b\x41%%.so c.so"#);
        assert_eq!(read(&format!("[Service]\n{}", assignment("Environment", &value))), Some(value));
    }
}
