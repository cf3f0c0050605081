/** Works out from the files what each index should say, and compares. */
import path from 'node:path';
import type { Dir } from '../linux/dir.js';
import { holding } from '../linux/file.js';
import { Pace } from '../linux/pace.js';
import type { HistorySettings } from '../model/history-settings.js';
import { count } from '../text/format.js';
import { openArchive, stampFormat, type Waiting, waitForLock } from './archive.js';
import { joinDay } from './close.js';
import { shortName } from './file-names.js';
import { scanIndex, writeIndex } from './index-file.js';
import { formatLine } from './index-line.js';
import { type Entry, isJob } from './job.js';
import { currentDate, type Day, dayIndexName, dropDayIndex, listDays } from './layout.js';
import { describeFiles, INDEX, listFiles, SPARE_INDEX, subdirectoryOf } from './read.js';

export interface Problem {
  path: string;
  problem: string;
  repaired: boolean;
}

export interface VerifyOptions extends Waiting {
  nowMs: number;
  repair?: boolean;
  onProblem(problem: Problem): void;
  onProgress?(label: string, done: number, total: number): void;
}

export interface VerifyResult {
  subdirectories: number;
  jobs: number;
  problems: number;
}

/** What one index says of one subdirectory. A damaged one may still hold the only record of some long names. */
interface Copy {
  exists: boolean;
  isSound: boolean;
  entries: Entry[];
}

/** It takes the lock even to look, as a writer's work in progress would read as damage. */
export async function verifyHistory(settings: HistorySettings, options: VerifyOptions): Promise<VerifyResult> {
  const result = { subdirectories: 0, jobs: 0, problems: 0 };
  await holding(openArchive(settings.done), async (done) => {
    await waitForLock(done, options);
    if (options.repair) {
      stampFormat(done);
    }
    const days = listDays(done);
    const verifier = new Verifier(done, settings.done, options, result, days);
    for (const day of days) {
      await verifier.checkDay(day);
    }
  });
  return result;
}

class Verifier {
  private readonly pace: Pace;
  private readonly today: string;
  private readonly total: number;

  constructor(
    private readonly done: Dir,
    private readonly donePath: string,
    private readonly options: VerifyOptions,
    private readonly result: VerifyResult,
    private readonly days: Day[],
  ) {
    this.pace = new Pace(options.signal);
    this.today = currentDate(days, options.nowMs);
    this.total = days.reduce((sum, day) => sum + day.subdirectories.length, 0);
  }

  async checkDay(day: Day): Promise<void> {
    const joined = new Map<string, Entry[]>();
    const visit = (entry: Entry): void => {
      const local = { ...entry, stored: path.basename(entry.stored) };
      if (!joined.get(subdirectoryOf(entry))?.push(local)) {
        joined.set(subdirectoryOf(entry), [local]);
      }
    };
    const isSound = day.index !== undefined && (await scanIndex(this.done, day.index.name, this.pace, visit));
    let fault = isSound ? undefined : 'is damaged';
    let [earliestMs, latestMs] = [Infinity, -Infinity];
    let isOpen = false;
    for (const name of day.subdirectories) {
      const entries = joined.get(name) ?? [];
      const expected = await holding(this.done.enter(name), (dir) => this.checkSubdirectory(day, name, dir, entries));
      isOpen = this.done.stat(`${name}/${INDEX}`) === undefined && expected?.length !== 0;
      fault ??= differences(entries, expected ?? []);
      for (const { facts } of expected?.filter(isJob) ?? []) {
        [earliestMs, latestMs] = [Math.min(earliestMs, facts.timeMs), Math.max(latestMs, facts.timeMs)];
        this.result.jobs++;
      }
      joined.delete(name);
      this.options.onProgress?.('Verifying', ++this.result.subdirectories, this.total);
    }
    for (const name of joined.keys()) {
      fault ??= `lists ${name}, which is gone`;
    }
    const hasJobs = earliestMs <= latestMs;
    if (day.index) {
      if (hasJobs && day.index.name !== dayIndexName(day.date, earliestMs, latestMs)) {
        fault ??= 'has the wrong dates in its name';
      }
      const { name } = day.index;
      if (fault) {
        await this.found(name, fault, () =>
          hasJobs ? joinDay(this.done, day, this.pace) : dropDayIndex(this.done, day),
        );
      }
    } else if (hasJobs && !isOpen && day.date < this.today) {
      // The latest day is joined by the next writer, and none may have run since it ended.
      if (day !== this.days.at(-1)) {
        await this.found(`${day.date}.index`, 'is missing', () => joinDay(this.done, day, this.pace));
      } else if (this.options.repair) {
        await joinDay(this.done, day, this.pace);
      }
    }
  }

  /** Returns what its index should say. */
  private async checkSubdirectory(day: Day, name: string, dir: Dir, joined: Entry[]): Promise<Entry[]> {
    const [index, spare] = [await this.readCopy(dir, INDEX), await this.readCopy(dir, SPARE_INDEX)];
    const originals = new Map<string, string>();
    for (const { original, stored } of [...joined, ...spare.entries, ...index.entries]) {
      if (original !== stored && shortName(original) === stored) {
        originals.set(stored, original);
      }
    }
    const files = (await listFiles(dir, this.pace)).map((stored) => ({
      original: originals.get(stored) ?? stored,
      stored,
    }));
    const expected = await describeFiles(dir, files, this.pace);
    const isOpen = !index.exists && !spare.exists && !day.index && name === day.subdirectories.at(-1);
    if (isOpen) {
      return expected;
    }

    const needsSpare = spare.exists || expected.some(({ original, stored }) => original !== stored);
    // The spare first: until it is right, `index` may be the only record of the long names.
    for (const [file, copy] of needsSpare
      ? ([
          [SPARE_INDEX, spare],
          [INDEX, index],
        ] as const)
      : ([[INDEX, index]] as const)) {
      const fault = copy.isSound ? differences(copy.entries, expected) : copy.exists ? 'is damaged' : 'is missing';
      if (!fault || (!copy.exists && expected.length === 0)) {
        continue;
      }
      await this.found(`${name}/${file}`, fault, () =>
        expected.length > 0 ? writeIndex(dir, file, expected) : dir.unlink(file),
      );
    }
    return expected;
  }

  private async readCopy(dir: Dir, name: string): Promise<Copy> {
    const entries: Entry[] = [];
    const isSound = await scanIndex(dir, name, this.pace, (entry) => entries.push(entry));
    return { exists: dir.stat(name) !== undefined, isSound, entries };
  }

  private async found(file: string, problem: string, repair: () => Promise<void> | void): Promise<void> {
    const repaired = this.options.repair === true;
    if (repaired) {
      await repair();
    }
    this.result.problems++;
    this.options.onProblem({ path: path.join(this.donePath, file), problem, repaired });
  }
}

function differences(listed: Entry[], expected: Entry[]): string | undefined {
  const linesOf = (entries: Entry[]): Map<string, string> =>
    new Map(entries.map((entry) => [entry.stored, formatLine(entry)]));
  const [has, wants] = [linesOf(listed), linesOf(expected)];
  const faults = [
    ['lists', [...has.keys()].filter((name) => !wants.has(name)), ' not on disk'],
    ['leaves out', [...wants.keys()].filter((name) => !has.has(name)), ''],
    ['is wrong about', [...has.keys()].filter((name) => wants.has(name) && wants.get(name) !== has.get(name)), ''],
  ] as const;
  const phrases = faults
    .filter(([, names]) => names.length > 0)
    .map(
      ([verb, names, note]) =>
        `${verb} ${count(names.length, 'file')}${note} (${names[0] ?? ''}${names.length > 1 ? ', …' : ''})`,
    );
  if (has.size < listed.length) {
    phrases.push('lists a file twice');
  }
  return phrases.join('; ') || undefined;
}
