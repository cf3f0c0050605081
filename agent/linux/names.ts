/**
 * File names are bytes. One that is not UTF-8 is held as a string whose high bytes are the lone surrogates U+DC80 to
 * U+DCFF, which no valid name decodes to, so that every name goes back to the kernel exactly as it came.
 */
import { isUtf8 } from 'node:buffer';

export type Name = string | Buffer;

const ESCAPED = /([\udc80-\udcff])/u;

export function fromKernel(buffer: Buffer, start: number, end: number): string {
  const text = buffer.toString('utf8', start, end);
  if (!text.includes('\ufffd') || isUtf8(buffer.subarray(start, end))) {
    return text;
  }
  return buffer
    .toString('latin1', start, end)
    .replace(/[\x80-\xff]/g, (byte) => String.fromCharCode(0xdc00 + byte.charCodeAt(0)));
}

export function nameBytes(name: string): Buffer {
  const pieces = name.split(ESCAPED);
  return Buffer.concat(pieces.map((piece, i) => (i % 2 ? Buffer.of(piece.charCodeAt(0) & 0xff) : Buffer.from(piece))));
}

/** The C library would stop at a NUL, and act on another name than the one that we checked. */
export function toKernel(name: string): Name {
  if (name.includes('\0')) {
    throw new Error('a file name cannot hold a NUL');
  }
  return ESCAPED.test(name) ? nameBytes(`${name}\0`) : name;
}
