import { type ArchivedJob, searchHistory } from '../../history/search.js';
import { nameBytes } from '../../linux/names.js';
import { type Filters, historyQueryOf } from '../../reports/history.js';
import { formatTime } from '../../text/format.js';
import { printable } from '../../text/printable.js';
import { type Cell, type CommonOptions, notice, print, printJson, printTable } from '../output.js';
import { loadSettings } from './settings.js';
import { drained } from './streams.js';

interface Options extends CommonOptions, Filters {
  paths?: boolean;
  conf?: boolean;
  null?: boolean;
}

const HEADINGS = ['FINISHED', 'JOB', 'USER', 'STATUS', 'QUEUE', 'NAME'];
/** A table is aligned a page at a time, so that a long one starts at once. */
const PAGE_ROWS = 1000;

export async function search(options: Options): Promise<void> {
  const query = historyQueryOf(options, Date.now(), '--');
  const rows: Cell[][] = [];
  let found = 0;
  const printPage = (): void => printTable(found > PAGE_ROWS ? HEADINGS.map(() => '') : HEADINGS, rows.splice(0));
  // A system call for each line would take longer than the search.
  process.stdout.cork();
  try {
    for await (const job of searchHistory(loadSettings(options), query)) {
      found++;
      if (options.json) {
        printJson(job);
      } else if (options.paths) {
        printPaths(job, options);
      } else if (rows.push(rowOf(job)) === PAGE_ROWS) {
        printPage();
      }
      if (process.stdout.writableNeedDrain) {
        process.stdout.uncork();
        await drained();
        process.stdout.cork();
      }
    }
  } finally {
    process.stdout.uncork();
  }
  if (rows.length > 0) {
    printPage();
  }
  if (found === 0 && !options.json && !options.paths) {
    print('No archived job matches.');
  }
}

function rowOf({ finishTime, job, user, status, queue, name }: ArchivedJob): Cell[] {
  const colour = status === 'SUCCEEDED' ? 'green' : status === 'UNKNOWN' ? 'yellow' : 'red';
  return [finishTime ? formatTime(Date.parse(finishTime)) : '-', job, user, { text: status, colour }, queue, name];
}

function printPaths({ path, confPath }: ArchivedJob, options: Options): void {
  for (const file of options.conf && confPath ? [path, confPath] : [path]) {
    if (options.null) {
      process.stdout.write(nameBytes(`${file}\0`));
    } else if (process.stdout.isTTY) {
      print(file);
    } else if (!file.includes('\n')) {
      process.stdout.write(nameBytes(`${file}\n`));
    } else {
      // As two lines, the second would be a path of the job owner's choosing.
      notice(`${printable(file)} has a newline in its name; use --null`);
      process.exitCode = 1;
    }
  }
}
