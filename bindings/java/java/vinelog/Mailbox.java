package vinelog;

import java.util.Optional;

/** This user's mail. What is not acknowledged is shown again by the next mailbox. */
public final class Mailbox extends Source<Message> {
  Mailbox(Client client, long number) {
    super(new Handle(client, "mailbox", number));
  }

  /** Has the servers delete a message. This home never shows it again. */
  public void acknowledge(Message message) {
    new Request("acknowledge").text(message.id()).to(handle.number());
  }

  @Override
  Message fetch(Long timeoutMs) {
    Reply in = new Request("next").optionalNumber(timeoutMs).to(handle.number());
    if (!in.flag()) {
      return null;
    }
    return new Message(
        in.text(),
        in.text(),
        in.list(Reply::text),
        in.millis(),
        in.flag() ? Optional.of(in.text()) : Optional.empty(),
        in.bytes());
  }
}
