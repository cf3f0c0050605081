/** The names directly under `done`, and the days that they stand for. */
import { type Folder, listAll, ownStatus } from './storage/folder.js';

export const DAY_MS = 86_400_000;
export const RETIRING = '.retiring';

const SUBDIRECTORY = /^(\d{4}-\d\d-\d\d)--(\d{4,9})(\.retiring)?$/;
const DAY_INDEX = /^(\d{4}-\d\d-\d\d)(?:\.(\d{4}-\d\d-\d\d)\.\.(\d{4}-\d\d-\d\d))?\.index$/;

/** While one exists it covers every subdirectory of its day: a writer removes it before it adds another. */
export interface DayIndex {
  name: string;
  /** Its jobs' times are from `startMs` up to, not including, `endMs`. */
  startMs: number;
  endMs: number;
}

export interface Day {
  date: string;
  /** In the order of their creation. */
  subdirectories: string[];
  /** Subdirectories that are out of search's sight, and partly removed. */
  retiring: string[];
  nextSerial: number;
  index?: DayIndex;
}

/** Oldest first. Whatever else `done` holds is not the archive's, and is never touched. */
export async function listDays(done: Folder): Promise<Day[]> {
  const days = new Map<string, Day>();
  for (const { name, type } of await listAll(done)) {
    const subdirectory = SUBDIRECTORY.exec(name);
    const [, date, first = date, last = date] = subdirectory ?? DAY_INDEX.exec(name) ?? [];
    if (!date || !isDate(date)) {
      continue;
    }
    const day = days.get(date) ?? emptyDay(date);
    days.set(date, day);
    if (subdirectory) {
      day.nextSerial = Math.max(day.nextSerial, Number(subdirectory[2]) + 1);
      if (type === 'directory') {
        (subdirectory[3] ? day.retiring : day.subdirectories).push(name);
      }
    } else if (type === 'file' && isDate(first) && isDate(last)) {
      day.index = { name, startMs: Date.parse(first), endMs: Date.parse(last) + DAY_MS };
    }
  }
  for (const day of days.values()) {
    day.subdirectories.sort((a, b) => a.length - b.length || (a < b ? -1 : 1));
  }
  return [...days.values()].sort((a, b) => (a.date < b.date ? -1 : 1));
}

export function emptyDay(date: string): Day {
  return { date, subdirectories: [], retiring: [], nextSerial: 0 };
}

export function dateOf(ms: number): string {
  return new Date(ms).toISOString().slice(0, 10);
}

/** Today, unless the clock has stepped back: names must go on sorting in the order of their creation. */
export function currentDate(days: Day[], nowMs: number): string {
  const latest = days.findLast((day) => day.subdirectories.length > 0)?.date ?? '';
  return latest > dateOf(nowMs) ? latest : dateOf(nowMs);
}

export function subdirectoryName(date: string, serial: number): string {
  return `${date}--${String(serial).padStart(4, '0')}`;
}

/** A job can be filed long after it finished. The name says so, and a search by time need not open the index. */
export function dayIndexName(date: string, earliestMs: number, latestMs: number): string {
  const first = dateOf(earliestMs);
  const last = dateOf(latestMs);
  return first === date && last === date ? `${date}.index` : `${date}.${first}..${last}.index`;
}

export async function dropDayIndex(done: Folder, day: Day): Promise<void> {
  if (!day.index) {
    return;
  }
  await done.remove(day.index.name);
  // If a power cut brought it back, it would hide the subdirectories made since.
  await done.sync();
  day.index = undefined;
}

/** Opens a directory under `done`, first making it with the same mode and, where we may, the same owner. */
export async function makeFolder(done: Folder, name: string): Promise<Folder> {
  return done.makeFolder(name, await ownStatus(done));
}

function isDate(text: string | undefined): text is string {
  const ms = Date.parse(text ?? '');
  return !Number.isNaN(ms) && dateOf(ms) === text;
}
