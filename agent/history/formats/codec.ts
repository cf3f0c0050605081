/** A compression whose stream is a row of frames that each unpack alone, so that a file's end can be read without its middle. */
export interface Codec {
  /** Every frame starts with these bytes. */
  magic: Buffer;
  /** The length of the frame at the start of `bytes`, which is more than theirs if it is cut short. Throws if it is none. */
  frameLength(bytes: Buffer): number;
  /** Gives as much of a frame as is there. */
  unpack(frame: Buffer, emit: (piece: Uint8Array) => void): void;
}
