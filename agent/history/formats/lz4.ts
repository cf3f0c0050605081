/** Spark's "lz4": raw LZ4 blocks in lz4-java's own framing, which is not the standard frame format. */
import type { Codec } from './codec.js';

const MAGIC = Buffer.from('LZ4Block');
const HEADER = { method: 8, packedLength: 9, unpackedLength: 13, end: 21 };
const STORED = 0x10;
const MAX_BLOCK_BYTES = 32 * 2 ** 20;
const SHORTEST_MATCH = 4;

export const lz4: Codec = {
  magic: MAGIC,

  frameLength(bytes) {
    if (bytes.length < HEADER.end) {
      return HEADER.end;
    }
    if (!bytes.subarray(0, MAGIC.length).equals(MAGIC) || bytes.readUInt32LE(HEADER.unpackedLength) > MAX_BLOCK_BYTES) {
      throw new Error('no block starts where one should');
    }
    return HEADER.end + bytes.readUInt32LE(HEADER.packedLength);
  },

  unpack(frame, emit) {
    if (frame.length < this.frameLength(frame)) {
      return;
    }
    const block = frame.subarray(HEADER.end);
    const isStored = (frame.readUInt8(HEADER.method) & 0xf0) === STORED;
    emit(isStored ? block : unpackBlock(block, frame.readUInt32LE(HEADER.unpackedLength)));
  },
};

/** Each sequence is some literal bytes and then, but for the last, a repeat of earlier output. */
function unpackBlock(block: Buffer, unpackedBytes: number): Buffer {
  const output = Buffer.alloc(unpackedBytes);
  let read = 0;
  let written = 0;
  const readLength = (nibble: number): number => {
    let length = nibble;
    for (let continues = nibble === 15; continues; ) {
      const more = block.readUInt8(read++);
      length += more;
      continues = more === 255;
    }
    return length;
  };
  while (read < block.length) {
    const token = block.readUInt8(read++);
    const literals = readLength(token >> 4);
    block.copy(output, written, read, read + literals);
    read += literals;
    written += literals;
    if (read >= block.length) {
      break;
    }
    const distance = block.readUInt16LE(read);
    read += 2;
    const end = written + SHORTEST_MATCH + readLength(token & 15);
    if (distance === 0 || distance > written || end > unpackedBytes) {
      throw new Error('a block is damaged');
    }
    // Byte by byte, because a repeat may overlap its own source.
    for (; written < end; written++) {
      output[written] = output[written - distance] ?? 0;
    }
  }
  if (written !== unpackedBytes) {
    throw new Error('a block is damaged');
  }
  return output;
}
