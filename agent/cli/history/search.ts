import { parseCount, parseTime } from '../../config/units.js';
import { UsageError } from '../../config/usage-error.js';
import { STATUSES, type Status, statusOf } from '../../history/job.js';
import { DAY_MS } from '../../history/layout.js';
import { type ArchivedJob, type HistoryQuery, searchHistory } from '../../history/search.js';
import { nameBytes } from '../../linux/names.js';
import { messageOf, printable } from '../../policy/wording.js';
import { type Cell, type CommonOptions, formatTime, print, printJson, printTable } from '../output.js';
import { loadSettings } from './settings.js';
import { drained, notice } from './streams.js';

type Filter = 'user' | 'job' | 'name' | 'status' | 'queue' | 'tracker' | 'since' | 'until' | 'limit';

interface Options extends CommonOptions, Partial<Record<Filter, string>> {
  paths?: boolean;
  conf?: boolean;
  null?: boolean;
}

const HEADINGS = ['FINISHED', 'JOB', 'USER', 'STATUS', 'QUEUE', 'NAME'];
/** A table is aligned a page at a time, so that a long one starts at once. */
const PAGE_ROWS = 1000;

export async function search(options: Options): Promise<void> {
  const query = queryOf(options, Date.now());
  const rows: Cell[][] = [];
  let found = 0;
  const printPage = (): void => printTable(found > PAGE_ROWS ? HEADINGS.map(() => '') : HEADINGS, rows.splice(0));
  // A system call for each line would take longer than the search.
  process.stdout.cork();
  try {
    for await (const job of searchHistory(loadSettings(options), query)) {
      found++;
      if (options.json) printJson(job);
      else if (options.paths) printPaths(job, options);
      else if (rows.push(rowOf(job)) === PAGE_ROWS) printPage();
      if (process.stdout.writableNeedDrain) {
        process.stdout.uncork();
        await drained();
        process.stdout.cork();
      }
    }
  } finally {
    process.stdout.uncork();
  }
  if (rows.length > 0) printPage();
  if (found === 0 && !options.json && !options.paths) print('No archived job matches.');
}

function queryOf(options: Options, nowMs: number): HistoryQuery {
  const read = <Value>(filter: Filter, parse: (text: string) => Value): Value | undefined => {
    const text = options[filter];
    try {
      return text === undefined ? undefined : parse(text);
    } catch (error) {
      throw new UsageError(`--${filter}: ${messageOf(error)}`);
    }
  };
  const sinceMs = read('since', (text) => parseTime(text, nowMs));
  const untilMs = read('until', (text) => parseTime(text, nowMs) + (/^\s*\d{4}-\d\d-\d\d\s*$/.test(text) ? DAY_MS : 0));
  if ((sinceMs ?? -Infinity) >= (untilMs ?? Infinity)) throw new UsageError('--since must be earlier than --until');
  const { user, job, name, queue, tracker } = options;
  const [status, limit] = [read('status', parseStatus), read('limit', parseCount)];
  return { user, job, name, queue, tracker, status, sinceMs, untilMs, limit };
}

function parseStatus(text: string): Status {
  const status = statusOf(text.toUpperCase());
  if (!status) throw new Error(`${JSON.stringify(text)} is not a status; write one of ${STATUSES.join(', ')}`);
  return status;
}

function rowOf({ finishTime, job, user, status, queue, name }: ArchivedJob): Cell[] {
  const colour = status === 'SUCCEEDED' ? 'green' : status === 'UNKNOWN' ? 'yellow' : 'red';
  return [finishTime ? formatTime(Date.parse(finishTime)) : '-', job, user, { text: status, colour }, queue, name];
}

function printPaths({ path, confPath }: ArchivedJob, options: Options): void {
  for (const file of options.conf && confPath ? [path, confPath] : [path]) {
    if (options.null) process.stdout.write(nameBytes(`${file}\0`));
    else if (process.stdout.isTTY) print(file);
    else if (!file.includes('\n')) process.stdout.write(nameBytes(`${file}\n`));
    else {
      // As two lines, the second would be a path of the job owner's choosing.
      notice(`${printable(file)} has a newline in its name; use --null`);
      process.exitCode = 1;
    }
  }
}
