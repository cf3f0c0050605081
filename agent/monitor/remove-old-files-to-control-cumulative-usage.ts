import { evictionOrder } from '../policy/eviction-order.js';
import { isEvictable } from '../policy/lifetime.js';
import { describeShortfall, type Shortfall, shortfalls, weightOf } from '../policy/space.js';
import { formatDuration } from '../text/format.js';
import { refOf } from './kill-running-tasks-over-limit.js';
import type { Pass } from './pass.js';
import { announceRemoval, remove, removeEmptiedParents } from './removal.js';
import type { TrackedTask } from './tracked-task.js';
import { truncateTask } from './truncate-logs-of-finished-tasks.js';

const ORDERS = { oldest: 'the oldest go first', largest: 'the largest go first', fair: 'its user holds the most' };

/** Evicts until the node is under `cumulativeLimit` and each disk is above its floors, or says why it cannot. */
export async function removeOldFilesToControlCumulativeUsage(pass: Pass): Promise<void> {
  const { node } = pass.around.config;
  pass.measureDisks();
  let unmet = shortfalls(pass, node);
  if (unmet.length > 0) {
    for (const { setting, disk } of unmet) {
      const now = shortfalls(pass, node).find((other) => other.setting === setting && other.disk === disk);
      if (now && now.toFree > 0) {
        await relieve(pass, now);
      }
    }
    await removeEmptiedParents(pass);
    pass.measureDisks();
    unmet = shortfalls(pass, node);
  }
  reportPressure(pass, unmet);
}

/** From the least harm to the most, stopping as soon as it is enough. */
async function relieve(pass: Pass, shortfall: Shortfall): Promise<void> {
  const { config, inventory, guard } = pass.around;
  const { setting, disk } = shortfall;
  const cause = describeShortfall(shortfall);
  const weight = (task: TrackedTask): number => weightOf(task, shortfall);
  let toFree = shortfall.toFree;
  const stage = async (label: string, tasks: TrackedTask[], action: (task: TrackedTask) => void): Promise<void> => {
    if (toFree <= 0) {
      return;
    }
    await pass.act(label, evictionOrder(tasks, pass.tasks, shortfall, config.node.evict), (task) => {
      const before = weight(task);
      action(task);
      toFree -= before - weight(task);
      return toFree <= 0 ? 'stop' : undefined;
    });
  };
  const evict = (task: TrackedTask): void => {
    if (task.state !== 'finished' || (!task.held && inventory.holds.reasonFor(task))) {
      return;
    }
    announceRemoval(pass, [task]);
    const why = task.held ? 'nothing but held logs was left' : `${ORDERS[config.node.evict]} (evict)`;
    remove(pass, task, { type: 'logs.evicted', setting, reason: `${cause}, and ${why}` });
  };

  const evictable = pass.tasks.filter((task) => isEvictable(task, config.node, pass.nowMs));
  const unheld = evictable.filter((task) => !task.held);
  await stage(
    'evicting',
    unheld.filter((task) => !task.canComeBack),
    evict,
  );
  await stage(
    'evicting',
    unheld.filter((task) => task.canComeBack),
    evict,
  );
  if (disk && setting === 'minFreeSpace') {
    const running = pass.tasks.filter((task) => task.state === 'running' && weight(task) > 0);
    for (const task of running.sort((a, b) => weight(b) - weight(a))) {
      if (toFree <= 0) {
        break;
      }
      const freedBytes = await guard.trimForSpace(refOf(pass, task), disk.device, cause);
      pass.shrink(task, freedBytes, disk.device);
      toFree -= freedBytes;
    }
  }
  if (setting !== 'minFreeInodes') {
    const uncut = pass.tasks.filter((task) => task.held && task.untidy && task.state === 'finished');
    await stage('truncating', uncut, (task) => truncateTask(pass, task, cause));
  }
  await stage(
    'evicting',
    evictable.filter((task) => task.held),
    evict,
  );
}

function reportPressure(pass: Pass, unmet: Shortfall[]): void {
  const { config, memory } = pass.around;
  for (const shortfall of unmet) {
    const { setting, disk, outOfReach, actual, limit } = shortfall;
    const why = outOfReach
      ? 'other data fills it, and removing every log would not be enough'
      : `what is left is running, younger than the guaranteeFor of ${formatDuration(config.node.guaranteeFor)}, or cannot be removed`;
    const pressure = { setting, path: disk?.path, reason: `${describeShortfall(shortfall)}; ${why}` };
    const sizes = setting === 'minFreeInodes' ? {} : { sizeBytes: actual, limitBytes: limit };
    pass.pressure.push(pressure);
    pass.raise({ type: 'node.pressure', ...pressure, ...sizes }, `pressure ${setting} ${disk?.path ?? ''}`);
  }
  for (const { setting, path } of memory.last?.pressure ?? []) {
    if (pass.pressure.some((still) => still.setting === setting && still.path === path)) {
      continue;
    }
    pass.report({
      type: 'node.recovered',
      setting,
      path,
      reason: `${setting} is met again${path ? ` on the disk of ${path}` : ''}`,
    });
  }
}
