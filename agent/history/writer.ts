/** The subdirectories' lives: made, filled, closed, and joined by day. The caller holds the archive's lock. */
import type { Pace } from '../linux/pace.js';
import type { HistorySettings } from '../model/history-settings.js';
import { closeSubdirectory, finishShortening, joinDay } from './close.js';
import { TEMPORARY, writeIndex } from './index-file.js';
import type { Entry } from './job.js';
import { currentDate, type Day, dropDayIndex, emptyDay, listDays, makeFolder, subdirectoryName } from './layout.js';
import { describeOpen, INDEX, jobFilesAmong, PARTIAL_INDEX, readIndex, SPARE_INDEX } from './read.js';
import { exists, type Folder, listAll, removeWithFiles } from './storage/folder.js';
import { setAsideUnclaimed } from './unclaimed.js';

export interface OpenSubdirectory {
  day: Day;
  name: string;
  folder: Folder;
  entries: Entry[];
  /** Its partial index lacks some of the entries. */
  hasNewEntries?: boolean;
}

export class Writer implements Disposable {
  /** How many subdirectories it has closed. */
  closed = 0;
  today = '';
  private days: Day[] = [];
  private open: OpenSubdirectory | undefined;

  private constructor(
    readonly done: Folder,
    private readonly settings: HistorySettings,
    private readonly pace: Pace,
  ) {}

  static async start(done: Folder, settings: HistorySettings, nowMs: number, pace: Pace): Promise<Writer> {
    const writer = new Writer(done, settings, pace);
    writer.days = await listDays(done);
    writer.today = currentDate(writer.days, nowMs);
    return writer;
  }

  /** The subdirectories that the date, or a writer that was cut short, has left to be closed. */
  async overdue(): Promise<{ day: Day; name: string }[]> {
    const overdue: { day: Day; name: string }[] = [];
    for (const day of this.days.filter(({ index }) => !index)) {
      const stillOpen = await this.stillOpen(day);
      for (const name of day.subdirectories) {
        if (name !== stillOpen && !(await this.has(name, INDEX))) {
          overdue.push({ day, name });
        }
      }
    }
    return overdue;
  }

  /** Closes all but today's last subdirectory, and joins the indexes of every earlier day. */
  async settle(): Promise<void> {
    await this.leave();
    for (const { day, name } of await this.overdue()) {
      await this.closeOverdue(day, name);
    }
    const finished = this.days.filter((day) => day.date < this.today && !day.index && day.subdirectories.length > 0);
    for (const day of finished) {
      await joinDay(this.done, day, this.pace);
    }
    if (finished.length > 0) {
      this.days = await listDays(this.done);
    }
  }

  /** Today's open subdirectory, if it has one. */
  async current(): Promise<OpenSubdirectory | undefined> {
    if (this.open?.day.date === this.today) {
      return this.open;
    }
    await this.leave();
    const day = this.dayOf(this.today);
    const name = await this.stillOpen(day);
    const folder = name === undefined ? undefined : await this.done.enter(name);
    if (name === undefined || !folder) {
      return undefined;
    }
    try {
      this.open = { day, name, folder, entries: await this.recover(folder) };
      return this.open;
    } catch (error) {
      folder[Symbol.dispose]();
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
      await this.close(this.open);
      this.release();
    }
    const day = this.dayOf(date);
    await dropDayIndex(this.done, day);
    const name = subdirectoryName(date, day.nextSerial++);
    this.open = { day, name, folder: await makeFolder(this.done, name), entries: [] };
    day.subdirectories.push(name);
    // Files whose sources are then removed must not be in a directory that a power cut could lose.
    await this.done.sync();
    return this.open;
  }

  fits(open: OpenSubdirectory, files: number): boolean {
    return open.entries.length + files <= this.settings.maxFilesPerDirectory;
  }

  /** Ends the work in the open subdirectory. Today's stays open on disk, and any other closes. */
  async leave(): Promise<void> {
    if (this.open && this.open.day.date !== this.today) {
      await this.close(this.open);
    } else if (this.open?.hasNewEntries) {
      await writeIndex(this.open.folder, PARTIAL_INDEX, this.open.entries);
    }
    this.release();
  }

  [Symbol.dispose](): void {
    this.release();
  }

  private release(): void {
    this.open?.folder[Symbol.dispose]();
    this.open = undefined;
  }

  private async closeOverdue(day: Day, name: string): Promise<void> {
    using folder = await this.done.enter(name);
    if (!folder) {
      return;
    }
    const spare = await readIndex(folder, SPARE_INDEX, { pace: this.pace });
    if (spare) {
      await finishShortening(folder, spare, this.pace);
      this.closed++;
    } else {
      await this.close({ day, name, folder, entries: await this.recover(folder) });
    }
  }

  private async close({ day, name, folder, entries }: OpenSubdirectory): Promise<void> {
    await folder.remove(PARTIAL_INDEX);
    if (entries.length > 0) {
      await closeSubdirectory(folder, entries, this.settings.shortNames, this.pace);
      this.closed++;
    } else if (await this.done.removeFolder(name)) {
      day.subdirectories = day.subdirectories.filter((other) => other !== name);
    }
  }

  /** Lists a subdirectory that has no index, and clears what an interrupted writer left in it. */
  private async recover(folder: Folder): Promise<Entry[]> {
    const items = await listAll(folder);
    const files = jobFilesAmong(items);
    for (const { name, type } of items.filter(
      (item) => item.name.startsWith(TEMPORARY) && !files.includes(item.name),
    )) {
      await (type === 'directory' ? removeWithFiles(folder, name) : folder.remove(name));
    }
    return describeOpen(folder, await setAsideUnclaimed(this.done, folder, files), this.pace);
  }

  private async stillOpen(day: Day): Promise<string | undefined> {
    const last = day.subdirectories.at(-1);
    if (day.date !== this.today || day.index || last === undefined) {
      return undefined;
    }
    const isClosed = (await this.has(last, INDEX)) || (await this.has(last, SPARE_INDEX));
    return isClosed ? undefined : last;
  }

  private has(subdirectory: string, file: string): Promise<boolean> {
    return exists(this.done, `${subdirectory}/${file}`);
  }

  private dayOf(date: string): Day {
    const day = this.days.find((known) => known.date === date) ?? emptyDay(date);
    if (!this.days.includes(day)) {
      this.days.push(day);
    }
    return day;
  }
}
