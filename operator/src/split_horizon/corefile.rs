//! Reads a Corefile, or a part of one, and keeps a marked block in it.

use meshpath_crds::value::ObjectName;

const BEGIN: &str = "# BEGIN meshpath";
const END: &str = "# END meshpath";

#[derive(Debug, Clone)]
pub struct Corefile {
    pub text: String,
    lines: Vec<Line>,
}

#[derive(Debug, Clone)]
struct Line {
    raw: String,
    words: Vec<String>,
    /// How many braces are open where it starts.
    depth: usize,
    /// Which top-level block it is in.
    block: usize,
}

impl Line {
    fn is(&self, directive: &str) -> bool {
        self.words.first().is_some_and(|word| word == directive)
    }
}

impl Corefile {
    pub fn new(text: &str) -> Self {
        let mut raw: Vec<_> = text.split_inclusive('\n').collect();
        // Only a whole pair of markers is ours to remove. Half of one would take the user's lines with it.
        while let Some((begin, end)) = raw
            .iter()
            .position(|line| line.trim() == END)
            .and_then(|end| Some((raw[..end].iter().rposition(|line| line.trim() == BEGIN)?, end)))
        {
            raw.drain(begin..=end);
        }
        let (mut depth, mut block) = (0usize, 0);
        let line = |raw: &str| {
            let words: Vec<_> =
                raw.split('#').next().unwrap_or_default().split_whitespace().map(str::to_owned).collect();
            let start = depth;
            block += usize::from(start == 0);
            let count = |brace: &str| words.iter().filter(|word| *word == brace).count();
            depth = (depth + count("{")).saturating_sub(count("}"));
            Line { raw: raw.to_owned(), words, depth: start, block }
        };
        Self { text: text.to_owned(), lines: raw.into_iter().map(line).collect() }
    }

    /// The `kubernetes` line of the server that answers for other names too.
    fn anchor(&self) -> Option<&Line> {
        let mut candidates = self.lines.iter().filter(|line| line.depth == 1 && line.is("kubernetes"));
        candidates.clone().find(|line| self.zones(line.block).any(|zone| zone.is_empty())).or_else(|| candidates.next())
    }

    fn zones(&self, block: usize) -> impl Iterator<Item = String> {
        let head = self
            .lines
            .iter()
            .find(|line| line.block == block)
            .filter(|line| line.words.last().is_some_and(|w| w == "{"));
        head.into_iter().flat_map(|line| &line.words).filter(|word| *word != "{" && !word.starts_with('(')).map(|key| {
            let name = key.rsplit("://").next().and_then(|key| key.split([':', ',']).next());
            name.unwrap_or_default().trim_end_matches('.').to_ascii_lowercase()
        })
    }

    /// The first forward zone of the `kubernetes` plugin.
    pub fn cluster_domain(&self) -> Option<ObjectName> {
        let mut zones = self.anchor()?.words[1..].iter().map(|zone| zone.trim_end_matches('.').to_ascii_lowercase());
        zones.find(|zone| zone.rsplit('.').next() != Some("arpa"))?.parse().ok()
    }

    /// True only for a Corefile that we understand. Of any other, the agents' answers will tell.
    pub fn lacks_import(&self) -> bool {
        let imports = |line: &Line| line.is("import") && line.words.iter().any(|word| word.ends_with(".override"));
        self.anchor().is_some_and(|anchor| !self.lines.iter().any(|line| line.block == anchor.block && imports(line)))
    }

    pub fn reloads(&self) -> bool {
        self.lines.iter().any(|line| line.is("reload") && line.depth == 1)
    }

    /// The zones of every server block but the main one.
    pub fn other_server_zones(&self) -> Vec<String> {
        let main = self.anchor().filter(|anchor| self.zones(anchor.block).any(|zone| zone.is_empty())).map(|a| a.block);
        let heads = self.lines.iter().filter(|line| line.depth == 0 && Some(line.block) != main);
        heads.flat_map(|head| self.zones(head.block)).filter(|zone| !zone.is_empty()).collect()
    }

    /// The literal zone at the end of each name that a `rewrite` matches.
    pub fn rewritten_zones(&self) -> Vec<String> {
        let rules = self.lines.iter().filter(|line| line.is("rewrite") || line.is("name"));
        let zone = |line: &Line| {
            let pattern = line.words.iter().find(|word| word.contains('.'))?.replace("[.]", ".").replace("\\.", ".");
            let pattern = pattern.trim_end_matches(['$', '?', '.', '"']).to_ascii_lowercase();
            let literal = pattern.rsplit(|c: char| !(c.is_ascii_alphanumeric() || "-_.".contains(c))).next()?;
            Some(literal.trim_matches('.').to_owned()).filter(|zone| !zone.is_empty())
        };
        rules.filter_map(zone).collect()
    }

    /// The text with this block in place of ours. With none, it is byte for byte what it was before.
    pub fn with_block(&self, snippet: Option<&str>) -> String {
        let anchor = self.anchor().zip(snippet);
        let mut text = String::new();
        for line in &self.lines {
            if let Some((_, snippet)) = anchor.filter(|(anchor, _)| std::ptr::eq(*anchor, line)) {
                let indent = &line.raw[..line.raw.len() - line.raw.trim_start().len()];
                let block = [BEGIN].into_iter().chain(snippet.lines()).chain([END]);
                text.extend(block.flat_map(|line| [indent, line, "\n"]));
            }
            text += &line.raw;
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KUBEADM: &str = "corp.example:53 {\r\n  forward . 10.0.0.1\r\n}\r\n.:53 {\r\n  # kubernetes old.local\r\n  \
                           kubernetes in-addr.arpa K8s.Example. {\r\n    pods insecure\r\n  }\r\n  reload\r\n}";

    #[test]
    fn the_domain_the_import_and_other_servers_are_read() {
        let corefile = Corefile::new(KUBEADM);
        assert_eq!(corefile.cluster_domain().as_deref(), Some("k8s.example"));
        assert_eq!(corefile.other_server_zones(), ["corp.example"]);
        assert!(corefile.lacks_import() && corefile.reloads());
        assert!(!Corefile::new(&KUBEADM.replace("reload", "import custom/*.override")).lacks_import());
        assert!(Corefile::new(&KUBEADM.replace("forward . 10.0.0.1", "import custom/*.override")).lacks_import());
    }

    #[test]
    fn the_block_goes_in_once_and_comes_out_without_a_trace() {
        let once = Corefile::new(KUBEADM).with_block(Some("a {\n}\n"));
        assert!(once.contains("  # BEGIN meshpath\n  a {\n  }\n  # END meshpath\n  kubernetes in-addr"), "{once}");
        assert_eq!(Corefile::new(&once).with_block(Some("a {\n}\n")), once);
        assert_eq!(Corefile::new(&once).with_block(None), KUBEADM);
    }

    #[test]
    fn a_stray_marker_takes_none_of_the_users_lines() {
        let stray = format!("{BEGIN}\n{KUBEADM}");
        assert_eq!(Corefile::new(&Corefile::new(&stray).with_block(Some("a"))).with_block(None), stray);
    }

    #[test]
    fn the_zone_of_a_rewrite_is_found_in_each_form() {
        let text = "rewrite stop {\n name regex (.+)\\.k3s\\.example\\.com svc.local\n answer auto\n}\n\
                    rewrite name app.example.org. svc.local\nrewrite name suffix .example.net x.local";
        assert_eq!(Corefile::new(text).rewritten_zones(), ["k3s.example.com", "app.example.org", "example.net"]);
    }
}
