/** Removes whole days, by the dates in their names. */
import type { Dir } from '../linux/dir.js';
import { holding } from '../linux/file.js';
import { Pace } from '../linux/pace.js';
import type { HistorySettings } from '../model/history-settings.js';
import { type Jump, onTodaysClock } from '../policy/clock-jumps.js';
import { openArchive, type Waiting, waitForLock } from './archive.js';
import type { Entry } from './job.js';
import { DAY_MS, type Day, dropDayIndex, listDays, RETIRING } from './layout.js';
import { INDEX, readDay, SPARE_INDEX } from './read.js';
import { setAsideUnclaimed } from './unclaimed.js';

export interface RetireOptions extends Waiting {
  nowMs: number;
  dryRun?: boolean;
}

export interface RetiredDay {
  date: string;
  subdirectories: number;
  jobs: number;
}

export async function* retireHistory(settings: HistorySettings, options: RetireOptions): AsyncGenerator<RetiredDay> {
  const done = openArchive(settings.done);
  if (!done) {
    return;
  }
  try {
    if (!options.dryRun) {
      await waitForLock(done, options);
    }
    const pace = new Pace(options.signal);
    for (const day of listDays(done)) {
      if (isDue(day, settings.retainFor, options.nowMs)) {
        const { jobs } = await readDay(done, day, pace, () => new JobCount());
        const retired = { date: day.date, subdirectories: day.subdirectories.length, jobs };
        if (!options.dryRun) {
          await retireDay(done, day, pace);
        }
        yield retired;
      } else if (!options.dryRun) {
        await finishRetiring(done, day, pace);
      }
    }
  } finally {
    done.close();
  }
}

/** A day goes once all of it is older than `retainForMs`. */
export function hasExpired(date: string, retainForMs: number, nowMs: number, jumps: Jump[] = []): boolean {
  return onTodaysClock(Date.parse(date) + DAY_MS, jumps) + retainForMs <= nowMs;
}

export function isDue(day: Day, retainForMs: number, nowMs: number, jumps?: Jump[]): boolean {
  return (day.subdirectories.length > 0 || day.index !== undefined) && hasExpired(day.date, retainForMs, nowMs, jumps);
}

/** Subdirectories leave search's sight before they lose a file, so it never finds half of a job. */
export async function retireDay(done: Dir, day: Day, pace: Pace): Promise<void> {
  dropDayIndex(done, day);
  for (const name of day.subdirectories) {
    await holding(done.enter(name), async (dir) => {
      // An open one may hold the only copy of a configuration whose job has yet to be archived.
      if (!dir.stat(INDEX) && !dir.stat(SPARE_INDEX)) {
        await setAsideUnclaimed(done, dir, pace);
      }
    });
    done.rename(name, name + RETIRING, 'keep');
    day.retiring.push(name + RETIRING);
    await pace.step();
  }
  done.sync();
  await finishRetiring(done, day, pace);
}

export async function finishRetiring(done: Dir, day: Day, pace: Pace): Promise<void> {
  let kept: string | undefined;
  for (const name of day.retiring) {
    await holding(done.enter(name), async (dir) => {
      for (const { name: file, type } of dir.entries()) {
        // The archive makes no directories in here, so one is somebody else's.
        if ((type === 'unknown' ? dir.stat(file)?.type : type) !== 'directory') {
          dir.unlink(file);
        }
        await pace.step();
      }
    });
    if (!done.removeFolder(name)) {
      kept ??= name;
    }
  }
  if (kept) {
    throw new Error(`${kept} holds a directory that is not the archive's; move that away`);
  }
}

class JobCount {
  jobs = 0;

  push(entry: Entry): void {
    if (entry.facts) {
      this.jobs++;
    }
  }
}
