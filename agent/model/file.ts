export interface FileStat {
  type: 'file' | 'directory' | 'link' | 'other';
  /** Permission bits only. */
  mode: number;
  uid: number;
  gid: number;
  links: number;
  device: number;
  inode: number;
  /** Tells a file from an earlier one with the same inode number. 0 where the filesystem does not keep it. */
  birthMs: number;
  mtimeMs: number;
  ctimeMs: number;
  lengthBytes: number;
  allocatedBytes: number;
  isMount: boolean;
}

/** From `start` up to, not including, `end`. */
export interface Range {
  start: number;
  end: number;
}

/** What choosing the kept ranges needs to see of a log. */
export interface Content {
  read(range: Range): Buffer;
  /** The parts of `range` that are not holes, in order. */
  dataIn(range: Range): Iterable<Range>;
}

/** A directory, held open. Nothing done through it follows a link or crosses a mount point. */
export interface Directory {
  /** The subdirectory at a relative path, or undefined if it is missing. The caller closes it. */
  enter(path: string): Directory | undefined;
  stat(name: string): FileStat | undefined;
  /** A small regular file's bytes, or undefined if it is missing. Throws if it is larger than `maxBytes`. */
  readFile(name: string, maxBytes: number): { bytes: Buffer; stat: FileStat } | undefined;
  close(): void;
}
