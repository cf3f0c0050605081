import type { OpenFile, Process, Processes } from '../model/process.js';
import { hasSameOutputs, listPids, newestPid, openFiles, readProcess, TICK_MS, uptimeTicks } from './proc.js';

/**
 * How much to read. `new`: what has started since the last time. `listed`: that, and drop what has ended.
 * `redirected`: that, and every process whose stdout or stderr has changed.
 */
export type Extent = 'new' | 'listed' | 'redirected';

const EXTENTS: Extent[] = ['new', 'listed', 'redirected'];
/** A process this young may not have redirected its output yet. */
const YOUNG_TICKS = 1000 / TICK_MS;
/** After a burst of new processes, reading them all again in every round would hold up a kill. */
const YOUNG = { everyRound: 4, atMost: 64, allEveryMs: 50 };
/** Trying this many pids one by one is still quicker than listing /proc. */
const MAX_PROBES = 256;

/**
 * The node's processes. Reading 2,000 of them takes as long as a flood needs to write 100 MiB, so the table is kept,
 * and is brought up to date once in each round, when it is first asked.
 */
export class ProcessTable implements Processes {
  private readonly byPid = new Map<number, Process>();
  private readonly byOutput = new Index();
  private readonly byLeader = new Index();
  private young = new Set<number>();
  private readonly changed = new Set<number>();
  private newest = Number.NaN;
  private nowTicks = 0;
  private youngReadAtMs = -Infinity;
  /** The position in `EXTENTS` of the widest reading of this round. */
  private readInRound = -1;

  /** What has been read so far is out of date. */
  beginRound(): void {
    this.readInRound = -1;
  }

  /** Does nothing if this round has read as much already. */
  read(extent: Extent = 'new'): this {
    if (EXTENTS.indexOf(extent) > this.readInRound) {
      this.readInRound = EXTENTS.indexOf(extent);
      for (const pid of this.pidsToRead(extent)) {
        this.reread(pid);
      }
    }
    return this;
  }

  /** The processes that have appeared, or have changed their outputs, since the last call. */
  takeChanged(): Process[] {
    const processes = [...this.changed].flatMap((pid) => this.byPid.get(pid) ?? []);
    this.changed.clear();
    return processes;
  }

  all(): Iterable<Process> {
    return this.read().byPid.values();
  }

  get(pid: number): Process | undefined {
    return this.read().byPid.get(pid);
  }

  writingTo(inode: number): Process[] {
    return this.read()
      .byOutput.get(inode)
      .flatMap((pid) => this.byPid.get(pid) ?? []);
  }

  followersOf(pid: number): number[] {
    return this.read().byLeader.get(pid);
  }

  ifRedirected(pid: number): Process | undefined {
    const known = this.byPid.get(pid);
    return known && !hasSameOutputs(known) ? this.reread(pid) : undefined;
  }

  openFiles(pid: number): OpenFile[] {
    return openFiles(pid);
  }

  reread(pid: number): Process | undefined {
    const before = this.byPid.get(pid);
    const now = readProcess(pid);
    if (before) {
      this.byOutput.delete(inodesOf(before), pid);
      this.byLeader.delete(leadersOf(before), pid);
    }
    if (!now) {
      this.byPid.delete(pid);
      this.changed.delete(pid);
      return undefined;
    }
    this.byPid.set(pid, now);
    this.byOutput.add(inodesOf(now), pid);
    this.byLeader.add(leadersOf(now), pid);
    if (this.nowTicks - now.startTicks < YOUNG_TICKS) {
      this.young.add(pid);
    }
    if (!before || !isAlike(before, now)) {
      this.changed.add(pid);
    }
    return now;
  }

  /** Those that are still young when they have been read come back. */
  private takeYoung(): Set<number> {
    const nowMs = performance.now();
    const isForAll = nowMs - this.youngReadAtMs >= YOUNG.allEveryMs;
    const young = [...this.young].slice(-YOUNG.atMost);
    const taken = isForAll ? young : young.slice(-YOUNG.everyRound);
    this.young = new Set(young.slice(0, young.length - taken.length));
    this.youngReadAtMs = isForAll ? nowMs : this.youngReadAtMs;
    return new Set(taken);
  }

  private pidsToRead(extent: Extent): Set<number> {
    const previous = this.newest;
    const newest = newestPid();
    const pids = this.takeYoung();
    this.newest = newest;
    if (extent === 'new' && newest === previous && pids.size === 0) {
      return pids;
    }
    this.nowTicks = uptimeTicks();
    if (extent === 'new' && newest >= previous && newest - previous <= MAX_PROBES) {
      for (let pid = previous + 1; pid <= newest; pid++) {
        pids.add(pid);
      }
      return pids;
    }

    const listed = new Set(listPids());
    const isNew = (pid: number): boolean => (newest >= previous ? pid > previous : pid > previous || pid <= newest);
    for (const [pid, process] of this.byPid) {
      if (!listed.has(pid) || (extent === 'redirected' && (process.name === 'tee' || !hasSameOutputs(process)))) {
        pids.add(pid);
      }
    }
    for (const pid of listed) {
      if (isNew(pid) || Number.isNaN(previous)) {
        pids.add(pid);
      }
    }
    return pids;
  }
}

/** From a number to the pids that have to do with it. */
class Index {
  private readonly pids = new Map<number, Set<number>>();

  get(key: number): number[] {
    return [...(this.pids.get(key) ?? [])];
  }

  add(keys: number[], pid: number): void {
    for (const key of keys) {
      this.pids.set(key, (this.pids.get(key) ?? new Set<number>()).add(pid));
    }
  }

  delete(keys: number[], pid: number): void {
    for (const key of keys) {
      const pids = this.pids.get(key);
      pids?.delete(pid);
      if (pids?.size === 0) {
        this.pids.delete(key);
      }
    }
  }
}

function inodesOf({ outputs, pipes }: Process): number[] {
  return [...outputs.map(({ inode }) => inode), ...pipes];
}

function leadersOf({ pid, parent, group, session }: Process): number[] {
  return [parent, group, session].filter((leader) => leader !== pid);
}

function isAlike(a: Process, b: Process): boolean {
  return (
    a.startTicks === b.startTicks && a.links === b.links && a.name === b.name && a.outputs.length === b.outputs.length
  );
}
