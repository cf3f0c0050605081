import type { Process, Processes } from '../model/process.js';
import { listPids, newestPid, readProcess, TICK_MS, uptimeTicks } from './proc.js';

/** A process this young may not have redirected its output yet. */
const YOUNG_TICKS = 1000 / TICK_MS;
/** After a burst of new processes, reading them all again would hold up a kill. */
const MAX_YOUNG = 64;
/** Trying this many pids one by one is still quicker than listing /proc. */
const MAX_PROBES = 256;
const NOBODY: Process[] = [];

/**
 * The node's processes. Reading 2,000 of them takes as long as a flood needs to write 100 MiB, so the table is kept
 * between looks. It only says where to look: whoever acts on an entry rereads it first.
 */
export class ProcessTable implements Processes {
  /** Those that the last refresh read. */
  recent: Process[] = [];
  private readonly byPid = new Map<number, Process>();
  private readonly byInode = new Map<number, Set<Process>>();
  private young = new Set<number>();
  private newest = Number.NaN;
  private nowTicks = 0;

  all(): Iterable<Process> {
    return this.byPid.values();
  }

  using(inode: number): Iterable<Process> {
    const users = this.byInode.get(inode);
    return users ? [...users] : NOBODY;
  }

  reread(pid: number): Process | undefined {
    const process = readProcess(pid);
    this.forgetInodes(pid);
    if (!process) {
      this.byPid.delete(pid);
      return undefined;
    }
    this.byPid.set(pid, process);
    for (const inode of inodesOf(process)) {
      this.byInode.set(inode, (this.byInode.get(inode) ?? new Set<Process>()).add(process));
    }
    if (this.nowTicks - process.startTicks < YOUNG_TICKS) {
      this.young.add(pid);
    }
    return process;
  }

  /** `new` reads what has started since the last look; `listed` also drops what has ended; `all` reads everything. */
  refresh(extent: 'new' | 'listed' | 'all'): this {
    const [previous, newest] = [this.newest, newestPid()];
    const pids = new Set([...this.young].slice(-MAX_YOUNG));
    this.young = new Set();
    this.newest = newest;
    this.nowTicks = uptimeTicks();
    if (extent === 'new' && newest >= previous && newest - previous <= MAX_PROBES) {
      for (let pid = previous + 1; pid <= newest; pid++) {
        pids.add(pid);
      }
    } else {
      const listed = new Set(listPids());
      const isNew = (pid: number): boolean => (newest >= previous ? pid > previous : pid > previous || pid <= newest);
      for (const pid of this.byPid.keys()) {
        if (!listed.has(pid)) {
          pids.add(pid);
        }
      }
      for (const pid of listed) {
        if (extent === 'all' || isNew(pid) || !this.byPid.has(pid)) {
          pids.add(pid);
        }
      }
    }
    this.recent = [...pids].flatMap((pid) => this.reread(pid) ?? []);
    return this;
  }

  private forgetInodes(pid: number): void {
    const process = this.byPid.get(pid);
    for (const inode of process ? inodesOf(process) : []) {
      const users = this.byInode.get(inode);
      if (process && users?.delete(process) && users.size === 0) {
        this.byInode.delete(inode);
      }
    }
  }
}

function inodesOf({ outputs, directory }: Process): number[] {
  return [...outputs.map(({ inode }) => inode), ...(directory === undefined ? [] : [directory])];
}
