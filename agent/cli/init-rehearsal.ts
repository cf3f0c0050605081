/** The part of `init` that looks at the roots and marks them. */
import fs from 'node:fs';
import { createRoot, markRoot } from '../layouts/places.js';
import type { Config, Root } from '../model/config.js';
import type { AgentEvent } from '../model/event.js';
import { TaskLogsMonitor } from '../monitor/task-logs-monitor.js';
import { count, formatBytes } from '../text/format.js';
import { EVENT_HEADINGS, eventCells } from './event-table.js';
import { print, printTable } from './output.js';

const SHOWN = 20;

/** Shows what a first pass would remove, cut or kill, and returns how many things that is. */
export async function rehearse(config: Config): Promise<number> {
  const roots = config.roots.filter((root) => fs.existsSync(root.path)).map((root) => ({ ...root, unmarked: true }));
  const losses: AgentEvent[] = [];
  const onEvent = (event: AgentEvent): unknown => /^logs\.|killed|trimmed/.test(event.type) && losses.push(event);
  const monitor = new TaskLogsMonitor({ ...config, roots }, { dryRun: true, onEvent });
  const pass = await monitor.runPass();
  await monitor.close();
  const [problem] = pass.around.roots.problems.values();
  if (problem) {
    throw problem;
  }
  if (losses.length > 0) {
    printTable(EVENT_HEADINGS, losses.slice(0, SHOWN).map(eventCells));
    const bytes = losses.reduce((sum, { freedBytes = 0 }) => sum + freedBytes, 0);
    print(
      `A first pass would remove ${formatBytes(bytes)} in ${count(losses.length, 'action')}${losses.length > SHOWN ? `, of which these are ${SHOWN}` : ''}.`,
    );
  } else {
    print(`A first pass would remove nothing. It found ${count(pass.tasks.length, 'task')}.`);
  }
  return losses.length;
}

export function needsMarker(root: Root): boolean {
  return root.layout === 'plain';
}

export function markRoots(roots: Root[]): void {
  for (const { path } of roots.filter(needsMarker)) {
    createRoot(path);
    markRoot(path);
    print(`Marked ${path} as a root.`);
  }
}
