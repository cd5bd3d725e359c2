package vinelog;

import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;

/** The Rust library, which is unpacked from the jar when it is first needed. */
final class Native {
  private static final System.Logger LOGGER = System.getLogger("vinelog");

  static {
    String resource = "native/" + System.getProperty("os.name") + "-" + System.getProperty("os.arch") + ".so";
    try (InputStream library = Native.class.getResourceAsStream(resource)) {
      if (library == null) {
        throw new UnsatisfiedLinkError("this jar has no " + resource + "; build it on such a machine");
      }
      // Only this user can enter the folder, so nobody else can swap the file.
      Path file = Files.createTempDirectory("vinelog").resolve("libvinelog_jni.so");
      try {
        Files.copy(library, file);
        System.load(file.toAbsolutePath().toString());
      } finally {
        Files.deleteIfExists(file);
        Files.delete(file.getParent());
      }
    } catch (IOException error) {
      throw new UnsatisfiedLinkError("cannot unpack the library into java.io.tmpdir: " + error);
    }
  }

  private Native() {}

  static native byte[] call(long handle, byte[] request);

  static native boolean trySend(long handle, byte[] data, boolean hasTime, long timeNs);

  static native void free(long handle);

  /** The library calls this while it waits. */
  static boolean isInterrupted() {
    return Thread.currentThread().isInterrupted();
  }

  /** It calls this with each event that is no failure, such as a lost connection. */
  static void notice(byte[] text) {
    LOGGER.log(System.Logger.Level.WARNING, new String(text, StandardCharsets.UTF_8));
  }
}
