// A sentence for a picture that would tell little.

const FLAT = 0.03; // of a colour scale: the eye tells no two shades within it apart
const MOST_STRETCHES = 8; // of an axis, in one sentence
const MOST_CHANGES = 0.2; // of the runs' steps; with more, their lines fill the chart like a barcode
const MOST_LISTED = 5; // values

/** Of a map. `isAll` if the map adds nothing to the text, and `isFlat` if its scale hides what varies. */
function gistOf(layer, plane, values, rows, isOpen) {
  // The action's layer knows best what is decided, since that depends on the progress.
  const counts = (value, index) => value !== null && (layer.by_row ? value !== layer.settled : isOpen(index));
  const open = values.filter(counts);
  if (!open.length) return {};
  const [least, greatest] = extent(open);
  const named = (value) => (layer.names ? `"${layer.names[value]}"` : short(value, 12));
  const hasGrey = values.includes(null);
  const where = hasGrey
    ? "wherever the map is coloured and nothing is decided yet"
    : open.length < values.length
      ? "wherever nothing is decided yet"
      : "everywhere";
  const scope = `${where}${plane.hidden.length ? " in this view" : ""}${rows > 1 ? ", at every step" : ""}`;
  if (least === greatest) return { text: `The ${layer.title} is ${named(least)} ${scope}.`, isAll: !hasGrey };
  if (layer.range && greatest - least < FLAT * (layer.range[1] - layer.range[0])) {
    const text = `The ${layer.title} is between ${named(least)} and ${named(greatest)} ${scope}, so the scale is stretched.`;
    return { text, isFlat: true };
  }
  if (plane.up || !layer.by_row || values.some((value, index) => value !== values[index % plane.size])) return {};
  const { across } = plane;
  const parts = [...new Set(open)].flatMap((value) =>
    [...stretches(across.cells, (cell) => values[cell] === value)].map(([first, end]) => [first, end, value]),
  );
  if (parts.length > MOST_STRETCHES) return {};
  const texts = parts
    .sort(([a], [b]) => a - b)
    .map(([first, end, value]) => `${named(value)} for ${across.cellText(first, end - 1)}`);
  return { text: `The ${layer.title}${rows > 1 ? ", at every step," : ""} is ${texts.join("; ")}.` };
}

/** Of an input along runs, or null if a chart says more. */
function seriesGist(title, series, named) {
  const values = series.flat();
  const tally = new Map();
  for (const value of values) tally.set(value, (tally.get(value) ?? 0) + 1);
  if (tally.size === 1) return `${title} is ${named(values[0])} throughout.`;
  const changes = series.flatMap((own) => own.filter((value, step) => step && value !== own[step - 1])).length;
  // An input that takes many values makes curves, and no bars.
  if (changes <= MOST_CHANGES * values.length || tally.size > values.length / 10) return null;
  const percent = (count) => `${Math.round((100 * count) / values.length)}%`;
  const shares = [...tally].sort((a, b) => b[1] - a[1]).slice(0, MOST_LISTED);
  const listed = shares.map(([value, count]) => `${named(value)} in ${percent(count)}`).join(", ");
  return `${title} changes at ${percent(changes)} of the steps, and is ${listed}.`;
}
