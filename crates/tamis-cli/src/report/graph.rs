//! A plan as a tree, with an arrow from each filter's producer to its consumer.

use std::fmt::{self, Write};

use serde_json::Value;

use super::{Text, cut, number, text};

const WIDTH: f64 = 250.0;
const HEIGHT: f64 = 58.0;
const ACROSS: f64 = WIDTH + 70.0;
const DOWN: f64 = HEIGHT + 20.0;
const MARGIN: f64 = 8.0;
const CHARACTERS: usize = 36;
const PRODUCER: &str = "DynamicFilterProducer";
const CONSUMER: &str = "DynamicFilterConsumer";

/// One operator's box in the drawing.
struct Node<'a> {
    /// Its text up to the first colon, and the rest.
    name: &'a str,
    detail: &'a str,
    figures: &'a str,
    parent: Option<usize>,
    /// Its top left corner.
    x: f64,
    y: f64,
}

/// Each leaf has a column of its own, and any other operator stands midway over its inputs.
fn lay_out(operators: &[Value]) -> Vec<Node<'_>> {
    let mut nodes = Vec::new();
    let mut above = Vec::new();
    let mut leaves = 0.0;
    for (position, operator) in operators.iter().enumerate() {
        let line = text(&operator["text"]).0;
        let depth = number(&operator["depth"]);
        let (name, detail) = line.split_once(": ").unwrap_or((line, ""));
        above.truncate(depth as usize);
        let x = MARGIN + leaves * ACROSS;
        let y = MARGIN + above.len() as f64 * DOWN;
        let figures = text(&operator["figures"]).0;
        nodes.push(Node { name, detail, figures, parent: above.last().copied(), x, y });
        above.push(position);
        if operators.get(position + 1).is_none_or(|next| number(&next["depth"]) <= depth) {
            leaves += 1.0;
        }
    }
    let mut spans = vec![None::<(f64, f64)>; nodes.len()];
    for (position, node) in nodes.iter_mut().enumerate().rev() {
        node.x = spans[position].map_or(node.x, |(left, right)| (left + right) / 2.0);
        if let Some(parent) = node.parent {
            spans[parent] = Some((node.x, spans[parent].map_or(node.x, |(_, right)| right)));
        }
    }
    nodes
}

/// `id` differs from that of any other graph on the page.
pub fn draw(operators: &[Value], id: usize, out: &mut String) -> fmt::Result {
    let nodes = lay_out(operators);
    if nodes.is_empty() {
        return Ok(());
    }
    let width = nodes.iter().map(|node| node.x).fold(0.0, f64::max) + WIDTH + MARGIN;
    let height = nodes.iter().map(|node| node.y).fold(0.0, f64::max) + HEIGHT + MARGIN;
    write!(
        out,
        r#"<div class="plan"><svg width="{width}" height="{height}" role="img" aria-label="the plan">
<marker id="tip{id}" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="5" markerHeight="5" orient="auto"><path d="M0 0L8 4L0 8z"/></marker>"#
    )?;
    for (node, parent) in nodes.iter().filter_map(|node| Some((node, &nodes[node.parent?]))) {
        let from = node.x + WIDTH / 2.0;
        let to = parent.x + WIDTH / 2.0;
        let middle = node.y - 10.0;
        write!(
            out,
            r#"<path class="rows" d="M{from} {}V{middle}H{to}V{}"/>"#,
            node.y,
            parent.y + HEIGHT
        )?;
    }
    for node in &nodes {
        let Node { name, detail, figures, x, y, .. } = *node;
        let kind = match name {
            "Scan" => "reads",
            _ if name.starts_with(PRODUCER) || name.starts_with(CONSUMER) => "filters",
            _ => "",
        };
        let rows = figures.find("rows").map_or(figures, |position| &figures[position..]);
        write!(
            out,
            r#"<g class="{kind}" transform="translate({x} {y})"><title>{}&#10;{}&#10;{}</title><rect width="{WIDTH}" height="{HEIGHT}" rx="6"/>"#,
            Text(name),
            Text(detail),
            Text(figures)
        )?;
        let title = cut(name.trim_end_matches("Exec"), CHARACTERS - 4);
        write!(out, r#"<text class="name" x="9" y="18">{}</text>"#, Text(&title))?;
        for (line, down) in [(detail, 34), (rows, 49)] {
            write!(out, r#"<text x="9" y="{down}">{}</text>"#, Text(&cut(line, CHARACTERS - 1)))?;
        }
        out.push_str("</g>");
    }
    for (index, consumer) in nodes.iter().enumerate() {
        let Some(wanted) =
            consumer.name.strip_prefix(CONSUMER).map(|number| format!("{PRODUCER}{number}"))
        else {
            continue;
        };
        let feeds = |(_, node): &(usize, &Node)| node.name.split(", ").any(|name| name == wanted);
        let nearest = nodes
            .iter()
            .enumerate()
            .filter(feeds)
            .min_by_key(|(position, _)| position.abs_diff(index));
        if let Some((_, producer)) = nearest {
            let (from, to, pull) = if producer.x <= consumer.x {
                (producer.x + WIDTH, consumer.x, 35.0)
            } else {
                (producer.x, consumer.x + WIDTH, -35.0)
            };
            let start = producer.y + HEIGHT / 2.0;
            let end = consumer.y + HEIGHT / 2.0;
            let curve =
                format!("M{from} {start}C{} {start} {} {end} {to} {end}", from + pull, to - pull);
            write!(out, r#"<path class="keys" d="{curve}" marker-end="url(#tip{id})"/>"#)?;
        }
    }
    out.write_str("</svg></div>")
}
