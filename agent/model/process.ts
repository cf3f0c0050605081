/** A regular file that a process has open. */
export interface OpenFile {
  /** `/proc/<pid>/fd/<n>`. */
  descriptor: string;
  device: number;
  inode: number;
  /** As the process's own mount namespace has it. */
  path: string;
  unlinked: boolean;
}

export interface Process {
  pid: number;
  /** With the pid, this is the process's identity. */
  startTicks: number;
  parent: number;
  group: number;
  session: number;
  /** Those of stdout and stderr that are regular files. */
  outputs: OpenFile[];
  /** The inode number of its working directory. */
  directory: number | undefined;
}

/** The processes of the node, as last read. */
export interface Processes {
  all(): Iterable<Process>;
  /** Reads one again. Undefined if it has ended. */
  reread(pid: number): Process | undefined;
  /** Those whose stdout, stderr or working directory was this inode number, on any disk. */
  using(inode: number): Iterable<Process>;
}
