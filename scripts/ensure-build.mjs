// Installs and builds whatever is missing or stale, so that any npm script works on a fresh clone.
import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync, existsSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));
const modified = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
// Progress goes to stderr: the stdout of `npm start` and `npm pack --json` is for programs.
const run = (command, ...args) => execFileSync(command, args, { stdio: ['ignore', 2, 2] });

if (!existsSync('node_modules/typescript/bin/tsc') || !existsSync('node_modules/rolldown')) {
  run('npm', 'ci', '--ignore-scripts', '--include=dev', '--global=false', '--dry-run=false', '--no-audit', '--no-fund');
}

const sources = [
  'tsconfig.json',
  'scripts/bundle.mjs',
  'agent',
  ...readdirSync('agent', { recursive: true }).map((name) => `agent/${name}`),
];
if (process.argv.includes('--force') || sources.some((source) => modified(source) > modified('dist/.built'))) {
  rmSync('dist', { recursive: true, force: true });
  run(process.execPath, 'node_modules/typescript/bin/tsc');
  const { bundle } = await import('./bundle.mjs');
  await bundle('dist/compiled', 'dist');
  rmSync('dist/compiled', { recursive: true });
  cpSync('agent/web/assets', 'dist/web/assets', { recursive: true });
  chmodSync('dist/cli/main.js', 0o755);
  const { jsonSchema } = await import('../dist/config/schema.js');
  writeFileSync('agent.config.schema.json', `${JSON.stringify(jsonSchema(), null, 2)}\n`);
  writeFileSync('dist/.built', '');
}
