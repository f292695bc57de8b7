// Draws each figure that has data with BokehJS, once it comes into view. The still picture stays for print.

const ROW_PX = 24, AXIS_PX = 46, LETTER_PX = 6.7, BAR_INK = "#10151c";
const dark = matchMedia("(prefers-color-scheme: dark)");
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const field = (name) => ({ field: name });
const unitOf = (ns) => [["s", 1e9], ["ms", 1e6], ["µs", 1e3]].find(([, size]) => ns >= size) ?? ["ns", 1];
const duration = (ns) => `${Number((ns / unitOf(ns)[1]).toPrecision(3))} ${unitOf(ns)[0]}`;
const columns = (rows, ...names) => Object.fromEntries(names.map((name) => [name, rows.map((row) => row[name])]));
const source = (rows, ...names) => new Bokeh.ColumnDataSource({ data: columns(rows, ...names) });

// What all charts share: the plot, dragging, zooming, the keys, the buttons and the tooltip.
function frame(figure, options, dimensions, at) {
  const host = element("div", { className: "chart", tabIndex: 0, role: "application" });
  const tip = element("div", { className: "tip", hidden: true, role: "status" });
  const wheel = new Bokeh.WheelZoomTool({ dimensions, modifiers: { ctrl: true }, maintain_focus: false, speed: 1 / 300 });
  const plot = Bokeh.Plotting.figure({
    sizing_mode: "stretch_width", tools: [new Bokeh.PanTool({ dimensions }), wheel], toolbar_location: null,
    background_fill_color: null, border_fill_color: null, outline_line_color: null, ...options,
  });
  plot.toolbar.active_scroll = wheel;
  const ranges = dimensions === "width" ? [plot.x_range] : [plot.x_range, plot.y_range];
  const whole = ranges.map((range) => [range.start, range.end]);
  const [to, from] = options.x_axis_type === "log" ? [Math.log, Math.exp] : [Number, Number];

  function show(range, start, end) {
    const [low, high] = Array.isArray(range.bounds) ? range.bounds : [-Infinity, Infinity];
    const span = Math.min(end - start, high - low);
    start = Math.max(low, Math.min(start, high - span));
    range.setv({ start, end: start + span });
  }
  function move(range, factor, shift) {
    const span = to(range.end) - to(range.start), middle = to(range.start) + span * (0.5 + shift);
    if (span * factor >= (range.min_interval ?? 0)) show(range, from(middle - (span * factor) / 2), from(middle + (span * factor) / 2));
  }
  const zoom = (factor) => ranges.forEach((range) => move(range, factor, 0));
  const reset = () => ranges.forEach((range, i) => show(range, ...whole[i]));
  const keys = {
    "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2), 0: reset, Escape: () => (tip.hidden = true),
    ArrowLeft: () => move(ranges[0], 1, -0.25), ArrowRight: () => move(ranges[0], 1, 0.25),
    ...(ranges[1] && { ArrowUp: () => move(ranges[1], 1, 0.25), ArrowDown: () => move(ranges[1], 1, -0.25) }),
  };
  host.onkeydown = (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  };

  function tell(lines, sx, sy) {
    tip.hidden = !lines;
    if (!lines) return;
    tip.replaceChildren(...lines.filter(Boolean).map((line, i) => element(i ? "div" : "strong", {}, line)));
    tip.style.left = "0";
    Object.assign(tip.style, { left: `${Math.max(Math.min(sx + 12, host.clientWidth - tip.offsetWidth - 2), 0)}px`, top: `${sy + 16}px` });
  }
  plot.on_event("mousemove", (event) => tell(at(event)?.lines(), event.sx, event.sy));
  host.onmouseleave = host.onblur = () => tell();
  for (const range of ranges) range.change.connect(() => tell());

  const button = (label, onclick) => element("button", { type: "button", onclick }, label);
  const hint = `Drag to move, and Ctrl+scroll${ranges[1] ? "" : " or click"} to zoom. Keys: + − 0 and the arrows.`;
  host.ariaLabel = `${figure.querySelector("img").alt} ${hint}`;
  const tools = element("div", { className: "tools" }, button("Zoom in", keys["+"]), button("Zoom out", keys["-"]), button("Zoom to fit", reset), element("span", { className: "note" }, hint));
  const live = element("div", { className: "live" }, tools, element("div", { className: "framed" }, host, tip));
  figure.querySelector(".still").before(live);
  figure.classList.add("explored");

  function theme() {
    for (const axis of [...plot.below, ...plot.left]) axis.setv({
      axis_line_color: colour("soft"), major_tick_line_color: colour("soft"), minor_tick_line_color: null,
      major_label_text_color: colour("soft"), axis_label_text_color: colour("soft"), major_label_text_font_size: "12px", axis_label_text_font_style: "normal",
    });
    for (const grid of plot.center) grid.setv({ grid_line_color: colour("rule") });
  }
  dark.addEventListener("change", theme);
  theme();
  return { plot, host, live, show, reset, tell };
}

function legend(live, keys) {
  const key = ([label, background]) => {
    const swatch = element("i");
    swatch.style.background = background;
    return element("li", {}, swatch, label);
  };
  live.append(element("ul", { className: "keys" }, ...keys.map(key)));
}

// Rows of bars: a timeline, or a flame graph.
function bars(figure, data) {
  const [unit, scale] = unitOf(data.duration), total = data.duration / scale;
  const rows = data.rows.map((row, y) => {
    let start = 0;
    return row.bars.map(([step, ns, part, label, within = 0, count = 1]) => {
      start += step;
      const [kind, fill] = data.keys[part], name = data.texts[label] || kind;
      const lines = () => [
        count > 1 && label ? `${name}, and ${count - 1} more` : name,
        data.is_flame ? `${duration(ns)}: ${((100 * ns) / data.duration).toFixed(1)}% of the GPU's time` : `${duration(ns)}${count > 1 ? ` in ${count} pieces` : ""}`,
        within && `Launched by ${data.texts[within]}`, name !== kind && kind,
      ];
      return { left: start / scale, right: (start + ns) / scale, top: y + 0.06, bottom: y + 0.94, y: y + 0.5, fill, name, lines };
    });
  });
  const perPixel = () => (x.end - x.start) / Math.max(host.clientWidth, 1);
  function at(event) {
    const away = (bar) => Math.max(bar.left - event.x, event.x - bar.right, 0);
    const reach = 3 * perPixel(), near = (rows[Math.floor(event.y)] ?? []).filter((bar) => away(bar) <= reach);
    return near.sort((a, b) => away(a) - away(b))[0];
  }
  const x = new Bokeh.Range1d({ start: 0, end: total, bounds: [0, total], min_interval: Math.min(100 / scale, total) });
  const height = ROW_PX * rows.length;
  const { plot, host, live, show, reset } = frame(figure, {
    x_range: x, y_range: new Bokeh.Range1d({ start: rows.length, end: 0 }), y_axis_type: null, frame_height: height, height: height + AXIS_PX,
    min_border: 0, min_border_left: 8, min_border_right: 16, x_axis_label: `${data.axis} (${unit})`,
  }, "width", at);
  plot.below[0].formatter.use_scientific = false;
  if (!data.is_flame) host.parentElement.before(element("div", { className: "rows" }, ...data.rows.map((row) => element("div", {}, row.name))));
  live.classList.toggle("named", !data.is_flame);
  legend(live, data.keys);

  const box = { left: field("left"), right: field("right"), top: field("top"), bottom: field("bottom"), fill_color: field("fill") };
  const edges = ["left", "right", "top", "bottom", "fill"], isPlace = (y) => "place" in data.rows[y];
  // A canvas drops a bar that is far thinner than a pixel, unless it has an outline.
  plot.quad({ ...box, line_color: field("fill"), line_width: 0.2, source: source(rows.filter((_, y) => !isPlace(y)).flat(), ...edges) });
  plot.quad({ ...box, line_color: field("fill"), line_width: 0.5, source: source(rows.filter((_, y) => isPlace(y)).flat(), ...edges) });
  const [marked, wide, labels] = [source([], ...edges), source([], ...edges), source([], "x", "y", "text")];
  plot.quad({ ...box, top: 0, bottom: rows.length, fill_alpha: 0.22, line_color: null, source: marked, level: "underlay" });
  plot.quad({ ...box, line_color: BAR_INK, line_width: 1, source: marked });
  plot.quad({ ...box, fill_color: null, line_color: BAR_INK, line_alpha: 0.3, line_width: 0.6, source: wide });
  plot.text({ x: field("x"), y: field("y"), text: field("text"), source: labels, text_baseline: "middle", text_font: "monospace", text_font_size: "11px", text_color: BAR_INK });

  function relabel() {
    const { start, end } = x, pixel = perPixel(), pixels = (bar) => (Math.min(bar.right, end) - Math.max(bar.left, start)) / pixel;
    const seen = rows.flatMap((row) => row.filter((bar) => pixels(bar) > 4));
    wide.data = columns(seen, ...edges);
    labels.data = columns(seen.flatMap((bar) => {
      const room = Math.floor((pixels(bar) * 0.97 - 6) / LETTER_PX), { name, y } = bar;
      if (room < Math.min(name.length, 5)) return [];
      return { x: Math.max(bar.left, start) + 3 * pixel, y, text: name.length > room ? `${name.slice(0, room - 1)}…` : name };
    }), "x", "y", "text");
    Object.assign(host.dataset, { startNs: Math.round(x.start * scale), endNs: Math.round(x.end * scale) });
  }
  x.change.connect(relabel);
  new ResizeObserver(relabel).observe(host);
  plot.on_event("tap", (event) => {
    const bar = at(event), margin = data.is_flame ? 0 : (bar?.right - bar?.left) / 2;
    if (bar && bar.right > bar.left) show(x, bar.left - margin, bar.right + margin);
  });

  // Choosing a finding marks all its places, and zooms in until the longest, with some neighbours, can be read.
  const choices = [...figure.querySelectorAll(".choices button")], said = element("p", { className: "note", role: "status" });
  if (choices.length) live.prepend(said);
  function choose(chosen) {
    for (const each of choices) each.ariaPressed = each === chosen;
    const own = rows[data.rows.findIndex((row) => row.place === chosen?.id && chosen)] ?? [];
    marked.data = columns(own, ...edges);
    host.dataset.marked = own.length;
    if (!own.length) return (said.textContent = ""), reset();
    const length = (bar) => bar.right - bar.left, longest = own.reduce((a, b) => (length(b) > length(a) ? b : a));
    const near = own.slice(Math.max(own.indexOf(longest) - 5, 0), own.indexOf(longest) + 6);
    const reach = 40 * length(longest), margin = Math.max((near.at(-1).right - near[0].left) / 4, Math.min(4 * length(longest), total / 50));
    show(x, Math.max(near[0].left - margin, longest.left - reach), Math.min(near.at(-1).right + margin, longest.right + reach));
    const ns = own.reduce((sum, bar) => sum + length(bar), 0) * scale;
    said.textContent = `Marked: ${duration(ns)} of this step's ${duration(data.duration)}. The view is on the longest piece.`;
  }
  for (const each of choices) {
    each.onclick = () => choose(each.ariaPressed === "true" ? null : each);
    each.addEventListener("chosen", () => choose(each));
  }
  return { plot, host };
}

function roofline(figure, data) {
  const points = data.points.map(([x, y, size, fill, ...lines]) => ({ x, y, size, fill, lines: () => lines }));
  const range = ([start, end]) => new Bokeh.Range1d({ start, end });
  function at(event) {
    const apart = (a, b, range, pixels) => (Math.log(a / b) / Math.log(range.end / range.start)) * pixels;
    const away = (p) => Math.hypot(apart(p.x, event.x, plot.x_range, plot.inner_width), apart(p.y, event.y, plot.y_range, plot.inner_height));
    return points.filter((p) => away(p) <= p.size / 2 + 3).sort((a, b) => away(a) - away(b))[0];
  }
  const { plot, host, live } = frame(figure, {
    x_axis_type: "log", y_axis_type: "log", x_range: range(data.x), y_range: range(data.y), height: 440, x_axis_label: data.axes[0], y_axis_label: data.axes[1],
  }, "both", at);
  for (const axis of [...plot.below, ...plot.left]) axis.formatter = new Bokeh.PrintfTickFormatter({ format: "%.4g" });
  const ink = "#7d8694"; // it reads on a light page and on a dark one
  for (const [name, xs, ys] of data.roofs) {
    plot.line({ x: xs, y: ys, line_color: ink, line_width: 1.5 });
    const [x, y] = [xs, ys].map(([from, to]) => [ys[0] === ys[1] ? to : Math.sqrt(from * to)]);
    plot.text({ x, y, text: [name], text_align: "right", x_offset: -6, y_offset: -3, text_color: ink, text_font_size: "12px" });
  }
  plot.scatter({ x: field("x"), y: field("y"), size: field("size"), fill_color: field("fill"), fill_alpha: 0.8, line_color: ink, source: source(points, "x", "y", "size", "fill") });
  legend(live, data.keys);
  return { plot, host };
}

let turn = Promise.resolve(); // one at a time, so that the first shows sooner
for (const held of document.querySelectorAll("figure > script")) {
  const figure = held.parentElement, queue = () => (turn = turn.then(draw).catch(reportError));
  const watcher = new IntersectionObserver((seen) => seen.some((each) => each.isIntersecting) && queue(), { rootMargin: "400px" });
  async function draw() {
    if (figure.classList.contains("explored")) return;
    watcher.disconnect();
    const data = JSON.parse(held.textContent), { plot, host } = (data.roofs ? roofline : bars)(figure, data);
    await Bokeh.Plotting.show(plot, host);
    host.dataset.drawn = Math.round(performance.now());
  }
  watcher.observe(figure);
  for (const choice of figure.querySelectorAll(".choices button"))
    choice.addEventListener("revealed", () => (draw(), choice.dispatchEvent(new Event("chosen"))));
}
