// Reads what report/packing.py wrote.

async function inflated(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** A column becomes a function from an index to a value, and is decoded when it is first read. */
async function unpacked(id) {
  const bytes = await inflated(id);
  const end = 4 + new DataView(bytes.buffer).getUint32(0, true);
  const text = new TextDecoder().decode(bytes.subarray(4, end));
  return JSON.parse(text, (_, item) => (item?.stride ? column(item, bytes.subarray(end)) : item));
}

function column({ offset, length, width, stride, least, levels }, bytes) {
  const values = levels?.map(Number);
  let codes;

  function decode() {
    codes = new { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array }[width](length);
    for (let plane = 0; plane < width; plane++) {
      const start = offset + plane * length;
      for (let i = 0; i < length; i++) codes[i] |= bytes[start + i] << (8 * plane);
    }
    for (let i = stride; i < length; i++) codes[i] += codes[i - stride];
  }

  return (index) => {
    if (!codes) decode();
    return values ? values[codes[index]] : codes[index] + least;
  };
}
