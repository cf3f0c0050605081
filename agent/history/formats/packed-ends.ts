/** The two ends of a compressed file's text, in bounded time and memory. */
import { messageOf } from '../../text/errors.js';
import type { StoredFile } from '../storage/folder.js';
import type { Codec } from './codec.js';
import { DecodeBudget, TAIL_BYTES, TOO_LONG } from './ends.js';

const PACKED_END_BYTES = 2 ** 20;
/** A file whose end is one long frame has to be unpacked from its start. */
const MAX_PACKED_BYTES = 16 * 2 ** 20;
const MAX_FALSE_STARTS = 16;

export interface Ends {
  pieces: string[];
  unreadable?: string;
}

/** Stops the library in the middle of a frame. */
class Enough extends Error {}

export async function readPackedEnds(file: StoredFile, codec: Codec, headBytes: number): Promise<Ends> {
  const { lengthBytes } = file.status;
  const isShort = lengthBytes <= 2 * PACKED_END_BYTES;
  const start = await file.read({ start: 0, end: isShort ? lengthBytes : PACKED_END_BYTES });
  const head = unpackHead(codec, start, headBytes);
  if (isShort && head.isWhole) {
    return { pieces: [head.text], unreadable: head.unreadable };
  }
  const packedTail = isShort ? start : await findTail(file, codec);
  if (!packedTail) {
    return { pieces: [head.text], unreadable: 'it is over 16 MiB, and no frame starts in its last 1 MiB' };
  }
  const tail = unpackTail(codec, packedTail);
  return { pieces: [head.text, tail.text], unreadable: tail.unreadable };
}

async function findTail(file: StoredFile, codec: Codec): Promise<Buffer | undefined> {
  const { lengthBytes } = file.status;
  const bytes = await file.read({ start: lengthBytes - PACKED_END_BYTES, end: lengthBytes });
  let offset = bytes.indexOf(codec.magic);
  for (let tries = 0; offset >= 0 && tries < MAX_FALSE_STARTS; tries++) {
    if (isWholeFrames(codec, bytes.subarray(offset))) {
      return bytes.subarray(offset);
    }
    offset = bytes.indexOf(codec.magic, offset + 1);
  }
  return lengthBytes <= MAX_PACKED_BYTES ? file.read({ start: 0, end: lengthBytes }) : undefined;
}

/** The magic number can also turn up inside a frame. */
function isWholeFrames(codec: Codec, bytes: Buffer): boolean {
  let offset = 0;
  try {
    while (offset < bytes.length) {
      offset += codec.frameLength(bytes.subarray(offset));
    }
  } catch {
    return false;
  }
  return offset === bytes.length;
}

function unpackHead(
  codec: Codec,
  bytes: Buffer,
  headBytes: number,
): { text: string; isWhole: boolean; unreadable?: string } {
  const pieces: Uint8Array[] = [];
  let keptBytes = 0;
  const unreadable = unpackFrames(codec, bytes, (piece) => {
    pieces.push(piece);
    keptBytes += piece.length;
    if (keptBytes > headBytes) {
      throw new Enough();
    }
  });
  return { text: Buffer.concat(pieces).toString(), isWhole: keptBytes <= headBytes, unreadable };
}

function unpackTail(codec: Codec, bytes: Buffer): { text: string; unreadable?: string } {
  const pieces: Uint8Array[] = [];
  let keptBytes = 0;
  const unreadable = unpackFrames(codec, bytes, (piece) => {
    pieces.push(piece);
    keptBytes += piece.length;
    while (keptBytes - (pieces[0]?.length ?? 0) >= TAIL_BYTES) {
      keptBytes -= pieces.shift()?.length ?? 0;
    }
  });
  return { text: Buffer.concat(pieces).toString(), unreadable };
}

/** Returns why it could not go on to the end, if it could not. */
function unpackFrames(codec: Codec, bytes: Buffer, emit: (piece: Uint8Array) => void): string | undefined {
  const budget = new DecodeBudget();
  const bounded = (piece: Uint8Array): void => {
    if (!budget.spend(piece.length)) {
      throw new Error(TOO_LONG);
    }
    if (piece.length > 0) {
      emit(piece);
    }
  };
  let offset = 0;
  try {
    while (offset < bytes.length) {
      const end = offset + codec.frameLength(bytes.subarray(offset));
      codec.unpack(bytes.subarray(offset, end), bounded);
      offset = end;
    }
  } catch (error) {
    return error instanceof Enough ? undefined : `it does not unpack: ${messageOf(error)}`;
  }
  return offset > bytes.length ? 'it is cut short' : undefined;
}
