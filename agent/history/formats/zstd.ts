/** Zstandard. The library unpacks; this finds where frames end, and refuses one that asks for too much memory. */
import { Decompress } from 'fzstd';
import type { Codec } from './codec.js';

const MAGIC = Buffer.of(0x28, 0xb5, 0x2f, 0xfd);
/** Spark's default level asks for 512 KiB, and level 19 for 8 MiB. */
const MAX_WINDOW_BYTES = 32 * 2 ** 20;
const SHORTEST_FRAME_BYTES = 9;
const BLOCK_HEADER_BYTES = 3;
const CHECKSUM_BYTES = 4;
const REPEATED_BYTE = 1;

export const zstd: Codec = {
  magic: MAGIC,

  frameLength(bytes) {
    if (bytes.length < SHORTEST_FRAME_BYTES) {
      return SHORTEST_FRAME_BYTES;
    }
    const header = readHeader(bytes);
    let offset = header.lengthBytes;
    while (offset + BLOCK_HEADER_BYTES <= bytes.length) {
      const block = bytes.readUIntLE(offset, BLOCK_HEADER_BYTES);
      const isRepeatedByte = ((block >> 1) & 3) === REPEATED_BYTE;
      const isLast = (block & 1) === 1;
      offset += BLOCK_HEADER_BYTES + (isRepeatedByte ? 1 : block >> 3);
      if (isLast) {
        return offset + (header.hasChecksum ? CHECKSUM_BYTES : 0);
      }
    }
    return offset + BLOCK_HEADER_BYTES;
  },

  unpack(frame, emit) {
    new Decompress(emit).push(frame, frame.length === this.frameLength(frame));
  },
};

function readHeader(bytes: Buffer): { lengthBytes: number; hasChecksum: boolean } {
  if (!bytes.subarray(0, MAGIC.length).equals(MAGIC)) {
    throw new Error('no frame starts where one should');
  }
  const flags = bytes.readUInt8(4);
  const isOneSegment = (flags & 0x20) !== 0;
  const dictionaryBytes = [0, 1, 2, 4][flags & 3] ?? 0;
  const sizeBytes = [isOneSegment ? 1 : 0, 2, 4, 8][flags >> 6] ?? 0;
  const sizeOffset = (isOneSegment ? 5 : 6) + dictionaryBytes;
  const windowBytes = isOneSegment
    ? bytes.readUIntLE(sizeOffset, Math.min(sizeBytes, 6))
    : 2 ** (10 + (bytes.readUInt8(5) >> 3));
  if (windowBytes > MAX_WINDOW_BYTES) {
    throw new Error('a frame needs a window of more than 32 MiB');
  }
  return { lengthBytes: sizeOffset + sizeBytes, hasChecksum: (flags & 4) !== 0 };
}
