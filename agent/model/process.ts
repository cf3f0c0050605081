import type { ProcessId } from './task.js';

/** A regular file that a process has open. */
export interface OpenFile {
  /** `/proc/<pid>/fd/<n>`. */
  readonly descriptor: string;
  /** Both are 0 for a file in a root that is only watched, which is never asked. */
  readonly device: number;
  readonly inode: number;
  /** As the process's own mount namespace has it. */
  readonly path: string;
  readonly unlinked: boolean;
}

export interface Process extends ProcessId {
  /** The kernel's short name for it, which it may choose itself. */
  readonly name: string;
  readonly parent: number;
  readonly group: number;
  readonly session: number;
  /** The regular files on its stdout and stderr, and for `tee` those that it copies to. */
  readonly outputs: readonly OpenFile[];
  /** The inode numbers of the pipes on its stdout and stderr. */
  readonly pipes: readonly number[];
  /** What `/proc` shows for its stdout and stderr, by which a later redirection is noticed. */
  readonly links: string;
}

/** The processes of the node. This only says where to look: whoever acts on an entry rereads it first. */
export interface Processes {
  all(): Iterable<Process>;
  /** As last read. */
  get(pid: number): Process | undefined;
  /** Undefined if it has ended. */
  reread(pid: number): Process | undefined;
  /** Reads one again only if its stdout or stderr has changed, and then returns it. */
  ifRedirected(pid: number): Process | undefined;
  /** Those that had this inode number, on any disk, among their outputs or pipes. */
  writingTo(inode: number): Process[];
  /** The pids of its children, and of the members of the session and the group that it leads. */
  followersOf(pid: number): number[];
  /** The regular files that a process has open on any descriptor. */
  openFiles(pid: number): OpenFile[];
}

/** Puts the processes of one boot in the order of their starts. */
export function orderOf({ pid, startTicks }: ProcessId): number {
  return startTicks * 2 ** 22 + pid;
}
