// Three hostile nodes under default settings, and a fourth with tiny limits whose agent is SIGKILLed at random.
import { parseArgs } from 'node:util';
import { temporaryDirectory } from '../harness.mjs';
import { soakHostile } from './hostile.mjs';
import { soakShaken } from './shaken.mjs';

const GiB = 2 ** 30;
const minutes = Number(parseArgs({ options: { minutes: { type: 'string', default: '15' } } }).values.minutes);
if (!(minutes > 0) || process.geteuid() !== 0) {
  console.error('Usage, as root, which mounting a disk and being other users need: npm run soak -- --minutes N');
  process.exit(2);
}

const directory = temporaryDirectory('soak');
const endMs = Date.now() + minutes * 60_000;
const nodes = await Promise.all([
  soakHostile({ directory, endMs, filesystem: 'ext4', bytes: 2 * GiB }),
  soakHostile({ directory, endMs, filesystem: 'xfs', bytes: 3 * GiB }),
  soakHostile({ directory, endMs, filesystem: 'btrfs', bytes: 4 * GiB }),
  soakShaken({ directory, endMs }),
]);
const problems = nodes.flatMap((node) => node.problems.map((problem) => `${node.name}: ${problem}`));
console.log(Object.fromEntries(nodes.map(({ name, totals }) => [name, totals])));
console.log(problems.length === 0 ? `Clean, after ${minutes} minutes.` : problems.slice(0, 20).join('\n'));
process.exitCode = problems.length === 0 ? 0 : 1;
