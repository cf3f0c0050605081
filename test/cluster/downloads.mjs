// Fetches the real programs, once.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';

const CACHE = path.join(process.env.XDG_CACHE_HOME ?? path.join(os.homedir(), '.cache'), 'tasklogs-cluster');

export const hadoop1 = () => hadoopClassPath('1.2.1', 'hadoop-core', 'hadoop-test');
export const hadoop3 = () =>
  hadoopClassPath('3.4.2', 'hadoop-client-minicluster', 'hadoop-client-api', 'hadoop-client-runtime');

export function sparkHome() {
  const install = (target) =>
    execFileSync('python3', ['-m', 'pip', 'install', '--quiet', '--target', target, 'pyspark==4.1.2']);
  return `${cached('pyspark-4.1.2', install)}/pyspark`;
}

function hadoopClassPath(version, ...artifacts) {
  const dependency = (name) =>
    `<dependency><groupId>org.apache.hadoop</groupId><artifactId>${name}</artifactId><version>${version}</version></dependency>`;
  const directory = cached(`hadoop-${version}`, (cwd) => {
    const project =
      '<modelVersion>4.0.0</modelVersion><groupId>t</groupId><artifactId>t</artifactId><version>1</version>';
    fs.writeFileSync(
      `${cwd}/pom.xml`,
      `<project>${project}<dependencies>${artifacts.map(dependency).join('')}</dependencies></project>`,
    );
    execFileSync('mvn', ['-q', '-B', 'dependency:copy-dependencies', '-DoutputDirectory=lib'], { cwd });
  });
  return `${directory}/lib/*`;
}

function cached(name, fetch) {
  const directory = path.join(CACHE, name);
  if (!fs.existsSync(`${directory}.complete`)) {
    console.error(`Fetching ${name} into ${CACHE}`);
    fs.rmSync(directory, { recursive: true, force: true });
    fs.mkdirSync(directory, { recursive: true });
    fetch(directory);
    fs.writeFileSync(`${directory}.complete`, '');
  }
  return directory;
}
