/** Takes jobs into the archive, each once, whether from `incoming` or from an import. */
import type { Dir } from '../linux/dir.js';
import { using } from '../linux/file.js';
import type { Pace } from '../linux/pace.js';
import { codeOf } from '../linux/sys.js';
import { messageOf } from '../text/errors.js';
import { describeJob } from './describe.js';
import { isHistory, keyOf } from './file-names.js';
import { type Entry, isJob } from './job.js';
import { DAY_MS, dateOf, listDays } from './layout.js';
import { byJob, INDEX, listFiles, readDay, readSubdirectory, subdirectoryOf, unrenamed } from './read.js';
import { examine, FolderHandle, type Group, type Left, pathIn } from './sources.js';
import { type Move, readIfSame, removeUnchanged, StillWritten, transfer } from './transfer.js';
import { UNCLAIMED } from './unclaimed.js';
import type { OpenSubdirectory, Writer } from './writer.js';

export interface IntakeOptions {
  nowMs: number;
  copy?: boolean;
  byFinishDate?: boolean;
  pace: Pace;
  leave(left: Left, group?: Group): void;
  onProgress?(label: string, done: number, total: number): void;
  /** In a dry run, for each job that would be added. */
  onPlanned?(path: string, date: string): void;
}

interface Candidate {
  group: Group;
  entries: Entry[];
  /** Undefined for companions with no history beside them. */
  timeMs: number | undefined;
}

/** The archive has the job, but not these files of it. */
class Conflict extends Error {}

export class Intake {
  added = 0;
  /** Jobs that the archive already had, byte for byte. */
  present = 0;
  /** The earliest date that a job was filed under. */
  earliestDate: string | undefined;
  private readonly folders = new FolderHandle();
  /** The subdirectory of each job that might come again. */
  private readonly homes = new Map<string, string>();
  private unclaimed: { dir: Dir; jobs: Map<string, Entry[]> } | undefined;

  /** Without a writer it is a dry run, which needs no archive either. */
  constructor(
    private readonly done: Dir | undefined,
    private readonly writer: Writer | undefined,
    private readonly today: string,
    private readonly options: IntakeOptions,
  ) {}

  async take(groups: Group[]): Promise<void> {
    const candidates = await this.examineAll(groups);
    if (candidates.length === 0) {
      return;
    }
    // Reopening today's subdirectory sets aside what an interrupted move left there, so it comes first.
    await this.writer?.current();
    await this.findUnclaimed();
    await this.findHomes(candidates);
    const isFresh = ({ group, timeMs }: Candidate): boolean => timeMs !== undefined && !this.homes.has(group.key);
    const fresh = candidates.filter(isFresh);
    const orphans = candidates.filter(({ group, timeMs }) => timeMs === undefined && !this.homes.has(group.key));
    await this.takeRepeats(candidates.filter(({ group }) => this.homes.has(group.key)));

    const repeats: Candidate[] = [];
    if (this.options.byFinishDate) {
      fresh.sort((a, b) => dayNumber(a) - dayNumber(b));
    }
    for (const [position, candidate] of fresh.entries()) {
      if (isFresh(candidate)) {
        await this.takeFresh(candidate);
      } else {
        repeats.push(candidate);
      }
      this.options.onProgress?.('Adding', position + 1, fresh.length);
      await this.options.pace.step();
    }
    await this.takeRepeats(repeats.concat(orphans));
  }

  close(): void {
    this.folders.close();
    this.unclaimed?.dir.close();
  }

  private async examineAll(groups: Group[]): Promise<Candidate[]> {
    const candidates: Candidate[] = [];
    for (const [position, group] of groups.entries()) {
      try {
        const entries = examine(this.folders.open(group.folder), group.names, this.options.nowMs);
        candidates.push({ group, entries, timeMs: entries.find(isJob)?.facts.timeMs });
      } catch (error) {
        this.fail(group, error);
      }
      this.options.onProgress?.('Reading', position + 1, groups.length);
      await this.options.pace.step();
    }
    return candidates;
  }

  private async findUnclaimed(): Promise<void> {
    const dir = this.writer?.done.enter(UNCLAIMED);
    if (!dir) {
      return;
    }
    this.unclaimed = { dir, jobs: new Map() };
    this.unclaimed.jobs = byJob((await listFiles(dir, this.options.pace)).map(unrenamed));
  }

  /** No job is filed with a time before it was submitted, so the daemon's new jobs need only the latest days. */
  private async findHomes(candidates: Candidate[]): Promise<void> {
    if (!this.done) {
      return;
    }
    const keys = new Set<string>();
    let earliestMs = Infinity;
    for (const { group, entries, timeMs = Infinity } of candidates) {
      keys.add(group.key);
      earliestMs = Math.min(earliestMs, timeMs, entries.find(isJob)?.facts.submitMs ?? Infinity);
      await this.options.pace.step();
    }
    const push = (entry: Entry): void => {
      const key = entry.facts && keyOf(entry.original);
      if (key && keys.has(key)) {
        this.homes.set(key, subdirectoryOf(entry));
      }
    };
    for (const day of listDays(this.done)) {
      if (!day.index || day.index.endMs > earliestMs) {
        await readDay(this.done, day, this.options.pace, () => ({ push }));
      }
    }
  }

  private async takeFresh({ group, entries, timeMs = 0 }: Candidate): Promise<void> {
    const wanted = this.options.byFinishDate ? dateOf(timeMs) : this.today;
    const date = wanted < this.today ? wanted : this.today;
    const count = (home: string): void => {
      this.homes.set(group.key, home);
      this.added++;
      if (date < (this.earliestDate ?? '~')) {
        this.earliestDate = date;
      }
    };
    if (!this.writer) {
      this.options.onPlanned?.(mainPath(group), date);
      count('');
      return;
    }
    const waiting = this.unclaimed?.jobs.get(group.key)?.map(({ original }) => original) ?? [];
    const open = await this.writer.roomFor(
      date,
      waiting.length ? new Set([...waiting, ...group.names]).size : entries.length,
    );
    try {
      const from = this.folders.open(group.folder);
      const claimed = waiting.length > 0 ? await this.claim(from, group, waiting) : [];
      const moves = [...claimed, ...this.movesOf(from, entries)];
      const removeSources = await transfer(moves, open.dir, this.options.pace);
      const names = moves.map(({ name }) => unrenamed(name));
      open.entries.push(...(claimed.length > 0 ? describeJob(open.dir, names) : entries));
      count(open.name);
      removeSources();
    } catch (error) {
      this.fail(group, error);
    }
  }

  /** The moves that bring back a job's companions. One that was only copied is dropped, to be copied again. */
  private async claim(from: Dir, group: Group, waiting: string[]): Promise<Move[]> {
    const dir = this.unclaimed?.dir;
    if (!dir) {
      return [];
    }
    const moves: Move[] = [];
    for (const name of waiting) {
      if (!group.names.includes(name)) {
        moves.push({ from: dir, name, keepSource: false });
      } else if (await readIfSame(from, name, dir, name, this.options.pace)) {
        dir.unlink(name);
      }
    }
    return moves;
  }

  /** Jobs that the archive has, wholly or in part. They are taken a subdirectory at a time, to read each index once. */
  private async takeRepeats(candidates: Candidate[]): Promise<void> {
    const byHome = new Map<string | undefined, Candidate[]>();
    for (const candidate of candidates) {
      const home = this.homes.get(candidate.group.key);
      if (!byHome.get(home)?.push(candidate)) {
        byHome.set(home, [candidate]);
      }
    }
    let checked = 0;
    for (const [home, repeats] of byHome) {
      const { done } = this;
      const jobs = home && done ? byJob(await readSubdirectory(done, home, this.options.pace)) : undefined;
      for (const candidate of repeats) {
        try {
          if (home === undefined) {
            this.leave(candidate.group, 'unrecognised', 'no history file goes with it');
          } else if (!done || !jobs) {
            this.present++;
          } else {
            await this.takeRepeat(done, home, jobs, candidate);
          }
        } catch (error) {
          this.fail(candidate.group, error);
        }
        this.options.onProgress?.('Comparing', ++checked, candidates.length);
        await this.options.pace.step();
      }
    }
  }

  /** A source is removed only when the archive has the same bytes, which is how a move across filesystems resumes. */
  private async takeRepeat(done: Dir, home: string, jobs: Map<string, Entry[]>, candidate: Candidate): Promise<void> {
    const { group, entries } = candidate;
    const from = this.folders.open(group.folder);
    const archived = jobs.get(group.key) ?? [];
    const removals: (() => void)[] = [];
    const late: Entry[] = [];
    for (const entry of entries) {
      const twin = archived.find(({ original }) => original === entry.original);
      const same = twin && (await readIfSame(from, entry.original, done, `${home}/${twin.stored}`, this.options.pace));
      if (same) {
        removals.push(() => removeUnchanged(from, entry.original, same));
      } else if (!twin) {
        late.push(entry);
      } else {
        throw new Conflict(`${home} already has ${entry.original}, with other content`);
      }
    }
    if (late.length > 0) {
      const isOpen = home.startsWith(this.today) && !done.stat(`${home}/${INDEX}`);
      const open = isOpen ? await this.writer?.current() : undefined;
      if (open?.name === home && this.writer?.fits(open, late.length)) {
        jobs.set(group.key, await this.addLate(open, from, group.key, late));
      } else if (this.writer || !isOpen) {
        throw new Conflict(`the job is in ${home}, which is closed or full, without ${late[0]?.original ?? ''}`);
      }
    }
    if (this.writer && !this.options.copy && removals.length > 0) {
      // The writer that made the copies may have ended before it synced their names.
      using(done.enter(home), (dir) => dir.sync());
      for (const remove of removals) {
        remove();
      }
    }
    this.present++;
  }

  private async addLate(open: OpenSubdirectory, from: Dir, key: string, late: Entry[]): Promise<Entry[]> {
    const removeSources = await transfer(this.movesOf(from, late), open.dir, this.options.pace);
    const isOwn = ({ original }: Entry): boolean => keyOf(original) === key;
    const entries = describeJob(open.dir, [...open.entries.filter(isOwn), ...late]);
    open.entries = [...open.entries.filter((entry) => !isOwn(entry)), ...entries];
    removeSources();
    return entries;
  }

  private movesOf(from: Dir, entries: Entry[]): Move[] {
    return entries.map(({ original }) => ({ from, name: original, keepSource: this.options.copy === true }));
  }

  /** One job's failure does not end the run, unless every other job would fail in the same way. */
  private fail(group: Group, error: unknown): void {
    this.options.pace.signal?.throwIfAborted();
    if (codeOf(error) === 'ENOSPC' || codeOf(error) === 'EDQUOT') {
      throw error;
    }
    if (error instanceof StillWritten) {
      this.leave(group, 'running', error.message || 'it is still being written');
    } else {
      this.leave(group, error instanceof Conflict ? 'conflict' : 'failed', messageOf(error));
    }
  }

  private leave(group: Group, kind: Left['kind'], reason: string): void {
    this.options.leave({ kind, path: mainPath(group), reason, files: group.names.length }, group);
  }
}

function mainPath({ folder, names }: Group): string {
  return pathIn(folder, names.find(isHistory) ?? names[0]);
}

function dayNumber({ timeMs = 0 }: Candidate): number {
  return Math.floor(timeMs / DAY_MS);
}
