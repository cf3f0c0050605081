/** The subdirectories' lives: made, filled, closed, and joined by day. The caller holds the archive's lock. */
import type { Dir } from '../linux/dir.js';
import { holding } from '../linux/file.js';
import type { Pace } from '../linux/pace.js';
import type { HistorySettings } from '../model/history-settings.js';
import { closeSubdirectory, finishShortening, joinDay } from './close.js';
import { TEMP_INDEX } from './index-file.js';
import type { Entry } from './job.js';
import { currentDate, type Day, dropDayIndex, emptyDay, listDays, makeFolder, subdirectoryName } from './layout.js';
import { describeFiles, INDEX, readIndex, SPARE_INDEX, unrenamed } from './read.js';
import { TEMP_COPY } from './transfer.js';
import { setAsideUnclaimed } from './unclaimed.js';

export interface OpenSubdirectory {
  day: Day;
  name: string;
  dir: Dir;
  entries: Entry[];
}

export class Writer {
  /** How many subdirectories it has closed. */
  closed = 0;
  readonly today: string;
  private days: Day[];
  private open: OpenSubdirectory | undefined;

  constructor(
    readonly done: Dir,
    private readonly settings: HistorySettings,
    nowMs: number,
    private readonly pace: Pace,
  ) {
    this.days = listDays(done);
    this.today = currentDate(this.days, nowMs);
  }

  /** The subdirectories that the date, or a writer that was cut short, has left to be closed. */
  overdue(): { day: Day; name: string }[] {
    return this.days
      .filter((day) => !day.index)
      .flatMap((day) => day.subdirectories.map((name) => ({ day, name })))
      .filter(({ day, name }) => !this.has(name, INDEX) && name !== this.stillOpen(day));
  }

  /** Closes all but today's last subdirectory, and joins the indexes of every earlier day. */
  async settle(): Promise<void> {
    await this.leave();
    for (const { day, name } of this.overdue()) {
      await holding(this.done.enter(name), async (dir) => {
        const spare = await readIndex(dir, SPARE_INDEX, this.pace);
        if (!spare) {
          return this.closeOne({ day, name, dir, entries: await this.recover(dir) });
        }
        await finishShortening(dir, spare, this.pace);
        this.closed++;
      });
    }
    const finished = this.days.filter((day) => day.date < this.today && !day.index && day.subdirectories.length > 0);
    for (const day of finished) {
      await joinDay(this.done, day, this.pace);
    }
    if (finished.length > 0) {
      this.days = listDays(this.done);
    }
  }

  /** Today's open subdirectory, if it has one. */
  async current(): Promise<OpenSubdirectory | undefined> {
    if (this.open?.day.date === this.today) {
      return this.open;
    }
    await this.leave();
    const day = this.dayOf(this.today);
    const name = this.stillOpen(day);
    const dir = name === undefined ? undefined : this.done.enter(name);
    if (name === undefined || !dir) {
      return undefined;
    }
    try {
      this.open = { day, name, dir, entries: await this.recover(dir) };
      return this.open;
    } catch (error) {
      dir.close();
      throw error;
    }
  }

  /** A job with more files than a subdirectory may hold gets one to itself. */
  async roomFor(date: string, files: number): Promise<OpenSubdirectory> {
    if (this.open?.day.date !== date) {
      await (date === this.today ? this.current() : this.leave());
    }
    if (this.open) {
      if (this.open.entries.length === 0 || this.fits(this.open, files)) {
        return this.open;
      }
      await this.closeOne(this.open);
      this.close();
    }
    const day = this.dayOf(date);
    dropDayIndex(this.done, day);
    const name = subdirectoryName(date, day.nextSerial++);
    this.open = { day, name, dir: makeFolder(this.done, name), entries: [] };
    day.subdirectories.push(name);
    // Files whose sources are then removed must not be in a directory that a power cut could lose.
    this.done.sync();
    return this.open;
  }

  fits(open: OpenSubdirectory, files: number): boolean {
    return open.entries.length + files <= this.settings.maxFilesPerDirectory;
  }

  /** Lets go of the open subdirectory's handle. On disk it stays open. */
  close(): void {
    this.open?.dir.close();
    this.open = undefined;
  }

  private async leave(): Promise<void> {
    if (this.open && this.open.day.date !== this.today) {
      await this.closeOne(this.open);
    }
    this.close();
  }

  private async closeOne({ day, name, dir, entries }: OpenSubdirectory): Promise<void> {
    if (entries.length > 0) {
      await closeSubdirectory(dir, entries, this.settings.shortNames, this.pace);
      this.closed++;
    } else if (this.done.removeFolder(name)) {
      day.subdirectories = day.subdirectories.filter((other) => other !== name);
    }
  }

  /** Lists a subdirectory that has no index, and clears what an interrupted writer left in it. */
  private async recover(dir: Dir): Promise<Entry[]> {
    for (const name of [TEMP_COPY, TEMP_INDEX]) {
      dir.unlink(name);
    }
    const names = await setAsideUnclaimed(this.done, dir, this.pace);
    return describeFiles(dir, names.map(unrenamed), this.pace);
  }

  private stillOpen(day: Day): string | undefined {
    const last = day.subdirectories.at(-1);
    if (day.date !== this.today || day.index || last === undefined) {
      return undefined;
    }
    return this.has(last, INDEX) || this.has(last, SPARE_INDEX) ? undefined : last;
  }

  private has(subdirectory: string, file: string): boolean {
    return this.done.stat(`${subdirectory}/${file}`) !== undefined;
  }

  private dayOf(date: string): Day {
    const day = this.days.find((known) => known.date === date) ?? emptyDay(date);
    if (!this.days.includes(day)) {
      this.days.push(day);
    }
    return day;
  }
}
