import type { AgentEvent } from '../model/event.js';
import { formatBytes } from '../text/format.js';
import type { Colour } from './output.js';

const COLOURS: Partial<Record<AgentEvent['type'], Colour>> = {
  'task.killed': 'red',
  'task.unkillable': 'red',
  'agent.error': 'red',
  'node.pressure': 'red',
  'disk.stalled': 'red',
  'agent.paused': 'yellow',
  'disk.recovered': 'green',
  'task.warned': 'yellow',
  'task.trimmed': 'yellow',
  'logs.evicted': 'yellow',
  'node.recovered': 'green',
};

export const EVENT_HEADINGS = ['EVENT', 'TASK', '>FREED', 'WHY'];

export function eventCells({
  type,
  task,
  path,
  freedBytes,
  reason,
  dryRun,
}: AgentEvent): [{ text: string; colour?: Colour }, string, string, string] {
  const subject = task ?? (path === undefined || reason.includes(path) ? '' : path);
  return [
    { text: dryRun ? `${type} (dry run)` : type, colour: COLOURS[type] },
    subject,
    freedBytes === undefined ? '' : formatBytes(freedBytes),
    reason,
  ];
}
