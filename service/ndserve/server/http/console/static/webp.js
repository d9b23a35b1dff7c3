// The server turns a WebP upright by its EXIF tag, and not every browser does.

const ORIENTATION_TAG = 0x0112;

/** Returns the EXIF orientation, and the file with that hidden from the browser. Others get 1. */
export async function withoutWebpOrientation(file) {
  const view = new DataView(await file.arrayBuffer());
  const text = (at) => String.fromCharCode(...new Uint8Array(view.buffer.slice(at, at + 4)));
  if (text(0) !== "RIFF" || text(8) !== "WEBP") return { file, orientation: 1 };
  for (let at = 12; at + 8 <= view.byteLength; ) {
    const size = view.getUint32(at + 4, true);
    if (text(at) === "EXIF") {
      // Some writers keep JPEG's "Exif\0\0" in front of the TIFF header.
      const tiff = view.buffer.slice(at + (text(at + 8) === "Exif" ? 14 : 8), at + 8 + size);
      const renamed = new Blob([file.slice(0, at), "JUNK", file.slice(at + 4)]);
      return { file: renamed, orientation: orientationIn(new DataView(tiff)) };
    }
    at += 8 + size + (size % 2);
  }
  return { file, orientation: 1 };
}

function orientationIn(tiff) {
  if (tiff.byteLength < 8) return 1;
  const isLittle = tiff.getUint8(0) === "I".charCodeAt(0);
  // A count of entries, and then 12 bytes for each: tag, type, count and value.
  const start = tiff.getUint32(4, isLittle) + 2;
  const entries = start <= tiff.byteLength ? tiff.getUint16(start - 2, isLittle) : 0;
  for (let at = start; at + 12 <= Math.min(start + 12 * entries, tiff.byteLength); at += 12) {
    if (tiff.getUint16(at, isLittle) === ORIENTATION_TAG) return tiff.getUint16(at + 8, isLittle);
  }
  return 1;
}
