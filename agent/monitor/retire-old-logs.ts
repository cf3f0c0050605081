import { isExpired } from '../policy/lifetime.js';
import { formatDuration } from '../text/format.js';
import type { Pass } from './pass.js';
import { announceRemoval, remove, removeEmptiedParents } from './removal.js';

/** Removes the tasks that finished longer ago than `retainFor`, then the parents that this empties. */
export async function retireOldLogs(pass: Pass): Promise<void> {
  const { config, inventory } = pass.around;
  const expired = pass.restless.filter((task) => isExpired(task, config.node, pass.nowMs));
  announceRemoval(pass, expired);
  await pass.act('retiring', expired, (task) => {
    if (inventory.holds.reasonFor(task)) {
      return;
    }
    const age = formatDuration(pass.nowMs - task.finishedAtMs);
    const reason = `it finished ${age} ago, and retainFor is ${formatDuration(config.node.retainFor)}`;
    remove(pass, task, { type: 'logs.retired', setting: 'retainFor', reason });
  });
  await removeEmptiedParents(pass);
}
