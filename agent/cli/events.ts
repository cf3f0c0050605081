import { loadConfig } from '../config/load.js';
import { EVENT_TYPES } from '../config/schema.js';
import { parseTime, parseUntil } from '../config/units.js';
import { parseOption, UsageError } from '../config/usage-error.js';
import { readJournal } from '../events/journal.js';
import type { AgentEvent } from '../model/event.js';
import { matchesGlob } from '../policy/glob.js';
import { formatTime } from '../policy/wording.js';
import { eventCells } from './event-table.js';
import { type CommonOptions, printJson, printTable } from './output.js';

interface Options extends CommonOptions {
  type?: string[];
  task?: string;
  user?: string;
  job?: string;
  since?: string;
  until?: string;
  follow?: boolean;
}

export async function events(options: Options): Promise<void> {
  const isWanted = filterOf(options);
  const { stateDir } = loadConfig(options.config);
  for await (const event of readJournal(stateDir, { follow: options.follow })) {
    if (!isWanted(event)) continue;
    const [type = '', subject = '', freed = '', reason = ''] = eventCells(event);
    const padded = typeof type === 'string' ? type : { ...type, text: type.text.padEnd(15) };
    if (options.json) printJson(event);
    else
      printTable(
        ['', '', '', '', ''],
        [
          [
            formatTime(Date.parse(event.time)),
            padded,
            subject,
            reason,
            typeof freed === 'string' && freed ? `(${freed} freed)` : '',
          ],
        ],
      );
  }
}

function filterOf(options: Options): (event: AgentEvent) => boolean {
  const types = (options.type ?? ['*'])
    .flatMap((list) => list.split(','))
    .flatMap((glob) => {
      const matching = EVENT_TYPES.filter((type) => matchesGlob(glob.trim(), type));
      if (matching.length === 0)
        throw new UsageError(`--type: "${glob}" is no event's type; write one of ${EVENT_TYPES.join(', ')}`);
      return matching;
    });
  const sinceMs = parseOption('--since', options.since, (text) => parseTime(text, Date.now())) ?? -Infinity;
  const untilMs = parseOption('--until', options.until, (text) => parseUntil(text, Date.now())) ?? Infinity;
  return (event) =>
    types.includes(event.type) &&
    Date.parse(event.time) >= sinceMs &&
    Date.parse(event.time) < untilMs &&
    (['task', 'user', 'job'] as const).every((field) => {
      const [glob, value] = [options[field], event[field]];
      return glob === undefined || (value !== undefined && matchesGlob(glob, value));
    });
}
