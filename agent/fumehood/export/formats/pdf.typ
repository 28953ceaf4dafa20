// Lays out the nodes of document/nodes.py. A string from JSON is only ever text: nothing here evaluates one.

#let data = json("document.json")
#let (ink, soft, accent) = (rgb("1b2429"), rgb("56646c"), rgb("0a6673"))
#let (faint, panel, warn, warn-page) = (rgb("dde3e6"), rgb("f5f7f8"), rgb("8a4300"), rgb("fff2dc"))
#let chinese = data.labels.language != "en"
// Quotation marks and dashes are as wide as a character in Chinese.
#let latin = if chinese { (name: "Source Sans Pro", covers: "latin-in-cjk") } else { "Source Sans Pro" }
#let mono = ("DejaVu Sans Mono", "Noto Sans CJK SC")

#set document(title: data.name)
#set text(font: (latin, "Noto Sans CJK SC"), size: 10.5pt, fill: ink, lang: if chinese { "zh" } else { "en" })
#set par(leading: if chinese { 0.9em } else { 0.72em }, spacing: 1.25em)
#set page(
  paper: "a4",
  margin: (x: 59.6pt, top: 62pt, bottom: 68pt),
  footer: context {
    set text(size: 8pt, fill: soft)
    let name = data.name.clusters()
    if name.len() > 48 { name.slice(0, 47).join() + "…" } else { data.name }
    h(1fr)
    counter(page).display("1 / 1", both: true)
  },
)
#set list(indent: 2pt, body-indent: 8pt, spacing: 0.95em, marker: text(fill: soft, "•"))
#set enum(indent: 2pt, body-indent: 6pt, spacing: 0.95em)
#show heading.where(level: 1): set block(above: 24pt, below: 12pt)
#show heading.where(level: 2): set block(above: 18pt, below: 9pt)
#show heading.where(level: 1): set text(size: 14.5pt)
#show heading.where(level: 2): set text(size: 11.5pt)
#show heading: set par(leading: 0.55em)

// The Chinese font has no bold, so its outline is thickened.
#let bold(body, fill: ink) = {
  show regex("\p{Han}+"): set text(stroke: 0.028em + fill)
  text(weight: "semibold", fill: fill, body)
}

// A word that is longer than `most` may break anywhere, since it could run off the page.
#let breakable(words, most) = {
  let at = 0
  if words.len() > most {
    for found in words.matches(regex("[^\s\p{Han}\u{3000}-\u{30ff}\u{ff00}-\u{ffef}]{" + str(most) + ",}")) {
      [#words.slice(at, found.start)]
      found.text.clusters().chunks(4).map(each => [#each.join()]).join(box())
      at = found.end
    }
  }
  [#words.slice(at)]
}

#let spans(line, most: 50, fill: ink) = for span in line {
  let body = breakable(span.text, most)
  if span.bold { body = bold(body, fill: if span.style == "unverified" { warn } else { fill }) }
  if span.italic { body = emph(body) }
  if span.struck { body = strike(body) }
  if span.style == "code" { body = text(font: mono, size: 0.84em, body) }
  if span.style == "reference" { body = text(size: 0.8em, fill: accent, body) }
  if span.style == "unverified" { body = highlight(fill: warn-page, extent: 1pt, text(fill: warn, body)) }
  if span.step == none { body } else { link(label("step-" + str(span.step)), body) }
}

#let caption(line) = text(size: 9pt, fill: soft, spans(line, fill: soft))

#let paragraph(node) = {
  let (kind, body) = (node.kind, spans(node.spans, fill: if node.kind == "notice" { warn } else { ink }))
  if kind == "heading" {
    heading(level: 1, bold(body, fill: accent))
  } else if kind == "subheading" {
    let shown = heading(level: 2, bold(body))
    if node.step == none { shown } else [#shown#label("step-" + str(node.step))]
  } else if kind in ("code", "output") {
    set text(font: mono, size: 7.4pt, ligatures: false, cjk-latin-spacing: none)
    set par(leading: 0.65em)
    let look = if kind == "code" { (fill: panel) } else { (stroke: 0.5pt + faint) }
    block(width: 100%, inset: 7pt, radius: 3pt, spacing: 8pt, ..look, body)
  } else if kind == "notice" {
    block(width: 100%, inset: 8pt, fill: warn-page, stroke: (left: 2pt + warn), text(size: 9pt, fill: warn, body))
  } else if kind == "quote" {
    block(inset: (left: 10pt, y: 3pt), stroke: (left: 2pt + faint), text(fill: soft, body))
  } else if kind == "note" {
    block(spacing: 9pt, caption(node.spans))
  } else if kind == "rule" {
    line(length: 100%, stroke: 0.5pt + faint)
  } else {
    par(body)
  }
}

#let data-table(node) = block(above: 14pt, below: 14pt, breakable: not node.is_short, {
  if node.caption != () { block(sticky: true, below: 7pt, caption(node.caption)) }
  set text(size: node.size * 1pt, number-width: "tabular")
  set par(leading: 0.55em)
  let (head, ..rows) = node.rows.map(row => row.map(cell => spans(cell, most: 24)))
  table(
    columns: node.widths.map(width => width / 476 * 100%),
    align: (x, y) => (left: left, right: right, center: center).at(node.aligns.at(x)) + if y == 0 { bottom } else { top },
    inset: 0.55em,
    stroke: (x, y) => (bottom: if y == 0 { 0.7pt + soft } else { 0.4pt + faint }, top: if y == 1 { 0.7pt + soft }),
    fill: (x, y) => if y == 0 { panel },
    table.header(..head.map(bold)),
    ..rows.flatten(),
  )
  if node.note != "" { block(above: 7pt, text(size: 8.5pt, fill: soft, breakable(node.note, 50))) }
})

#let nodes(all) = for node in all {
  if node.type == "paragraph" {
    paragraph(node)
  } else if node.type == "table" {
    data-table(node)
  } else if node.type == "figure" {
    block(breakable: false, above: 14pt, below: 16pt, width: 100%, {
      align(center, image(node.content, width: node.size.at(0) / 476 * 100%, alt: node.name))
      block(above: 7pt, width: 100%, align(center, caption(node.caption)))
    })
  } else {
    let items = node.items.map(item => [#nodes(item)])
    if node.start == none { list(tight: false, ..items) } else { enum(tight: false, start: node.start, ..items) }
  }
}

#block(below: 12pt, {
  set par(leading: 0.5em)
  set text(size: if data.name.len() > 90 { 16pt } else { 22pt })
  title(text(size: 1em / 1.7, bold(spans(data.title, most: 30))))
})
#block(width: 100%, inset: (bottom: 12pt), below: 18pt, stroke: (bottom: 1.2pt + ink), text(fill: soft, data.date))
#data.blocks.map(nodes).join()
#if data.appendix != () {
  pagebreak(weak: true)
  set text(size: 9.5pt)
  nodes(data.appendix)
}
